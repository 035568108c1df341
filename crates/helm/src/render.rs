//! Renders an add-on as it would be in a cluster, without touching one.

use stockman_api::{AddonObject, Version, manifest};

use crate::{
    apis::Apis,
    error::{Error, Result},
    jail::Jail,
    material::Material,
    objects,
};

fn template(
    jail: &Jail,
    material: &Material,
    kubernetes: Version,
    apis: &Apis,
) -> Result<Vec<String>> {
    let mut args = vec!["template".to_owned(), format!("--kube-version={kubernetes}")];
    args.extend(apis.names().map(|name| format!("--api-versions={name}")));
    args.extend(material.lay_out(jail)?);
    Ok(args)
}

/// Returns the add-on's objects, in a cluster that serves those APIs.
pub async fn render(
    mut jail: Jail,
    material: &Material,
    kubernetes: Version,
    apis: &Apis,
) -> Result<Vec<AddonObject>> {
    jail.allow_downloads(None)?;
    let mut args = template(&jail, material, kubernetes, apis)?;
    args.insert(1, "--no-hooks".to_owned());
    objects::listed(&jail.helm(&args).await?, material.addon.namespace())
}

/// Returns the APIs that the add-on's CustomResourceDefinitions add to a cluster. If it does not
/// render, those are the ones in its chart's `crds` folder, which Helm installs before it renders.
pub async fn declared_apis(
    mut jail: Jail,
    material: &Material,
    kubernetes: Version,
    apis: &Apis,
) -> Result<Apis> {
    jail.allow_downloads(None)?;
    let mut args = template(&jail, material, kubernetes, apis)?;
    args.insert(1, "--include-crds".to_owned());
    let manifests = match jail.helm(&args).await {
        Err(Error::Helm(_)) => {
            let finds_chart =
                |arg: &&String| arg.starts_with("--version=") || arg.starts_with("--repo=");
            let mut show = vec!["show", "crds"];
            show.extend(args.iter().filter(finds_chart).map(String::as_str));
            show.extend(["--"].into_iter().chain(args.last().map(String::as_str)));
            jail.helm(&show).await?
        }
        rendered => rendered?,
    };
    let objects = manifest::values_as_kubectl(&manifests).map_err(Error::manifests)?;
    Ok(Apis::defined_by(&objects))
}
