//! Reading and writing the XML that EC2 and vSphere speak.

use stockman_api::Fault;
pub use xmltree::Element;

use crate::Result;

pub fn parse(text: &str) -> Result<Element> {
    Element::parse(text.as_bytes()).map_err(|_| Fault::transient("the cloud's reply is not XML"))
}

pub trait Paths {
    /// The elements at a path of names, joined by `/`.
    fn all(&self, path: &str) -> Vec<&Element>;

    /// The first one's text, or nothing.
    fn text(&self, path: &str) -> String {
        self.all(path).first().and_then(|found| found.get_text()).unwrap_or_default().into_owned()
    }
}

impl Paths for Element {
    fn all(&self, path: &str) -> Vec<&Element> {
        path.split('/').filter(|name| !name.is_empty()).fold(vec![self], |parents, name| {
            let children = parents.into_iter().flat_map(|parent| &parent.children);
            children
                .filter_map(|node| node.as_element())
                .filter(|child| child.name == name)
                .collect()
        })
    }
}

/// An element that holds text, whatever that is.
pub fn leaf(name: &str, text: impl ToString) -> String {
    format!("<{name}>{}</{name}>", xml::escape::escape_str_pcdata(&text.to_string()))
}
