//! Reading and writing vSphere's and libvirt's XML.
//!
//! It is read as a tree and not through serde. In vSphere, a property's type follows from its name, and a device
//! that is edited must be sent back whole, with elements that no type here could list.

use stockman_api::Fault;
pub use xmltree::Element;

use crate::Result;

pub fn parse(text: &str) -> Result<Element> {
    Element::parse(text.as_bytes()).map_err(|_| Fault::transient("the cloud's reply is not XML"))
}

pub trait Paths {
    /// The elements at a path of names, joined by `/`.
    fn all(&self, path: &str) -> Vec<&Element>;

    /// The child elements, without the text between them.
    fn elements(&self) -> impl Iterator<Item = &Element>;

    /// The text of the first element at `path`. An empty path stands for this element itself.
    fn text(&self, path: &str) -> String {
        self.all(path).first().and_then(|found| found.get_text()).unwrap_or_default().into_owned()
    }
}

impl Paths for Element {
    fn elements(&self) -> impl Iterator<Item = &Element> {
        self.children.iter().filter_map(|node| node.as_element())
    }

    fn all(&self, path: &str) -> Vec<&Element> {
        path.split('/').filter(|name| !name.is_empty()).fold(vec![self], |parents, name| {
            parents
                .into_iter()
                .flat_map(Paths::elements)
                .filter(|child| child.name == name)
                .collect()
        })
    }
}

/// An element that holds text, whatever that is.
pub fn leaf(name: &str, text: impl ToString) -> String {
    format!("<{name}>{}</{name}>", ::xml::escape::escape_str_pcdata(&text.to_string()))
}
