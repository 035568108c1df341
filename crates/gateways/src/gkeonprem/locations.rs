//! Sites as locations.

use super::{
    messages::{Location, Page},
    request::Request,
};
use crate::failure::Result;

fn to_wire(request: &Request, site: &str) -> Location {
    let name = format!("projects/{}/locations/{site}", request.call.tenant());
    Location { name, location_id: site.to_owned() }
}

pub fn list(request: &Request) -> Result<Page<Location>> {
    request
        .page("locations", request.call.sites().map(|(site, _)| to_wire(request, site)).collect())
}

pub fn get(request: &Request) -> Result<Location> {
    request.parent()?;
    Ok(to_wire(request, &request.location))
}
