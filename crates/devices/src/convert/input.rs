//! The documents that are converted together, and the references between them.

use std::{cell::RefCell, collections::BTreeSet};

use serde_json::{Value, json};
use stockman_api::{OLD_DEVICE_API, Object, ResourceClass, manifest, validation::Problem};

use crate::{ConvertError, text};

pub struct Input<'a> {
    documents: &'a [Value],
    /// The indexes of the parameters that something refers to.
    used: RefCell<BTreeSet<usize>>,
}

impl<'a> Input<'a> {
    pub fn new(documents: &'a [Value]) -> Self {
        Self { documents, used: RefCell::default() }
    }

    pub fn is_used(&self, index: usize) -> bool {
        self.used.borrow().contains(&index)
    }

    /// A document with no namespace is in whichever the others are applied to.
    fn in_namespace(&self, namespace: &Value) -> impl Iterator<Item = (usize, &'a Value)> {
        self.documents.iter().enumerate().filter(move |(_, document)| {
            let found = &document["metadata"]["namespace"];
            found.is_null() || namespace.is_null() || found == namespace
        })
    }

    pub fn find(&self, kind: &str, name: &Value, namespace: &Value) -> Option<(usize, &'a Value)> {
        self.in_namespace(namespace)
            .find(|(_, document)| document["kind"] == kind && document["metadata"]["name"] == *name)
    }

    /// What a reference names: the generated form if there is one, and else the vendor's own.
    pub fn parameters(
        &self,
        reference: &Value,
        namespace: &Value,
    ) -> Result<&'a Value, ConvertError> {
        let kind = text(&reference["kind"]);
        let name = &reference["name"];
        let generated = self.in_namespace(namespace).find(|(_, document)| {
            let source = &document["generatedFrom"];
            source["kind"] == kind && source["name"] == *name
        });
        let found: Vec<_> = generated.into_iter().chain(self.find(kind, name, namespace)).collect();
        self.used.borrow_mut().extend(found.iter().map(|(index, _)| index));
        match found.first() {
            Some((_, document)) => Ok(document),
            None => {
                Err(ConvertError::NoParameters { kind: kind.to_owned(), name: name.to_string() })
            }
        }
    }

    pub fn class_named(&self, name: &Value) -> Option<(&'a Value, ResourceClass)> {
        let (_, document) = self.find("ResourceClass", name, &Value::Null)?;
        match read(document) {
            Ok(Some(Object::ResourceClass(class))) => Some((document, *class)),
            _ => None,
        }
    }
}

/// The document's metadata without what a server set, which was another cluster's.
pub fn metadata(document: &Value) -> Value {
    let kept = ["name", "generateName", "namespace", "labels", "annotations"].into_iter();
    kept.map(|name| (name, document["metadata"][name].clone()))
        .filter(|(_, value)| !value.is_null())
        .collect()
}

pub fn read(document: &Value) -> Result<Option<Object>, ConvertError> {
    let mut plain = document.clone();
    plain["metadata"] = metadata(document);
    plain["apiVersion"] = json!(OLD_DEVICE_API);
    match manifest::documents(vec![plain]) {
        Ok(mut documents) => Ok(documents.pop().and_then(|document| document.object)),
        // Stockman's types keep in `spec` what these kinds have at the top.
        Err(manifest::Error::Invalid { problem, .. }) => {
            Err(Problem::new(problem.field.trim_start_matches("spec."), problem.message).into())
        }
        Err(error) => Err(ConvertError::Unreadable(error.into())),
    }
}
