//! Objects at the edges of a kind's schema, made from the schema itself.

use regex::Regex;
use serde_json::{Value, json};
use stockman_api::{Kind, keys};

/// How many objects of each kind get edge values in several fields at once.
const MIXTURES: usize = 15;

/// For each form of text: an ordinary value, and then those at its edges. A field has the first
/// form whose ordinary value its schema allows.
#[rustfmt::skip]
const TEXTS: [&[&str]; 8] = [
    &["abc"],
    &["10.0.0.1", "010.0.0.1", "10.0.0.01", "256.0.0.1", "10.0.1", "::ffff:10.0.0.1", "10.0.0.1\n", "255.255.255.255"],
    &["10.0.0.0/24", "010.0.0.0/8", "10.0.0.0/08", "10.0.0.1/0", "10.0.0.0/33", "FD00::/128", "fd00:00000::/56",
      "::ffff:10.0.0.0/120", "fd00::10.0.0.0/120", "1:2:3:4:5:6:7::/64", "fe80::%lo/64"],
    &["1.34.3", "9999.09999.0", "65536.0.0", "01.02.03", "1.34", "1.34.3\n"],
    &["10m", "0", "99999999999999999999h", "0.0000000001ns", "1µs"],
    &["2030-01-31T12:00:00Z", "2030-01-31t12:00:00z", "0000-01-01T00:00:00+23:59", "9999-12-31T23:59:59Z",
      "9999-11-30T23:59:59-25:59", "2030-02-29T00:00:00Z", "2030-01-31T23:59:60Z", "2030-01-31T12:00:00.1234567891Z",
      "2030-01-31T12:00:00x1Z", "2030-01-31T12:00:00,1Z", "2030-01-31T12:00:00+99:99", "2030-01-31T12:00:00Zt"],
    &["0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef", "0123456789abcdef",
      "0123456789ABCDEF0123456789ABCDEF0123456789ABCDEF0123456789ABCDEF"],
    &["Namespace/shop", "Secret/shop/a\nb", "Secret/a/b/c", "secret/shop/a"],
];

pub struct Case {
    pub title: String,
    /// If it has a status, that is what is tried.
    pub object: Value,
    /// The store has to accept it.
    pub is_ordinary: bool,
}

#[derive(Clone)]
enum Step {
    Field(String),
    Item,
    Entry,
}

/// A place in an object, with its schema.
struct Place {
    path: Vec<Step>,
    schema: Value,
}

pub struct Generator {
    kind: Kind,
    schema: Value,
    random: fastrand::Rng,
}

fn texts(schema: &Value) -> &'static [&'static str] {
    if schema["x-kubernetes-validations"].to_string().contains("isCIDR") {
        return TEXTS[2];
    }
    match (schema["format"].as_str(), schema["pattern"].as_str()) {
        (Some("ipv4"), _) => TEXTS[1],
        (Some("date-time"), _) => TEXTS[5],
        (Some(format), _) => panic!("add the edges of the format {format} to TEXTS"),
        (None, None) => TEXTS[0],
        (None, Some(pattern)) => {
            let pattern = Regex::new(pattern).unwrap();
            let found = TEXTS.iter().find(|form| pattern.is_match(form[0]));
            found.unwrap_or_else(|| panic!("add a text that matches {pattern} to TEXTS"))
        }
    }
}

/// The smallest value that the schema allows.
fn ordinary(schema: &Value) -> Value {
    if let Some(first) = schema["enum"].get(0) {
        return schema.get("default").unwrap_or(first).clone();
    }
    match schema["type"].as_str() {
        Some("object") => {
            let mut object = json!({});
            for name in schema["required"].as_array().into_iter().flatten() {
                let name = name.as_str().unwrap();
                object[name] = ordinary(&schema["properties"][name]);
            }
            satisfy_rules(&mut object, schema);
            object
        }
        Some("array") => json!([ordinary(&schema["items"])]),
        Some("string") => json!(texts(schema)[0]),
        Some("boolean") => json!(true),
        _ => json!(schema["minimum"].as_f64().map_or(1, |least| (least as i64).max(1))),
    }
}

/// Adds what the schema's rules ask of an object besides its required fields.
fn satisfy_rules(object: &mut Value, schema: &Value) {
    if schema["x-kubernetes-validations"][0].to_string().contains(keys::ROLE_LABEL) {
        for label in [keys::ROLE_LABEL, keys::TYPE_LABEL, keys::CLUSTER_LABEL] {
            object[label] = json!("master");
        }
    }
    if schema["x-kubernetes-validations"][0].to_string().contains("has(self.template)") {
        (object["site"], object["version"]) = (json!("abc"), json!("abc"));
    }
    let Some(fields) = schema["properties"].as_object() else { return };
    if let Some((name, field)) = fields.iter().next().filter(|_| schema["minProperties"] == 1) {
        object[name] = ordinary(field);
    }
    // In a union, the tag's value is the name of the member that has to be there.
    for (name, field) in fields {
        let is_named = |tag: &Value| tag.as_str().is_some_and(|tag| tag.eq_ignore_ascii_case(name));
        if object.as_object().unwrap().values().any(is_named) {
            object[name] = ordinary(field);
        }
    }
}

/// Makes the field the member that its union's tag names, if it is in a union.
fn choose_member(object: &mut Value, schema: &Value, member: &str) {
    for (tag, field) in schema["properties"].as_object().into_iter().flatten() {
        let mut choices = field["enum"].as_array().into_iter().flatten().filter_map(Value::as_str);
        if let Some(choice) = choices.find(|choice| choice.eq_ignore_ascii_case(member)) {
            let former = object[tag].as_str().unwrap_or_default().to_lowercase();
            if former != member {
                object.as_object_mut().unwrap().remove(&former);
            }
            object[tag] = json!(choice);
        }
    }
}

fn edges(schema: &Value) -> Vec<Value> {
    let whole_numbers = || {
        let bounds = [&schema["minimum"], &schema["maximum"]].map(Value::as_f64);
        let mut all = vec![json!(-1), json!(1_i64 << 32), json!(i64::MAX), json!(u64::MAX)];
        all.extend([json!(1.0), json!(1.000_000_000_1)]);
        all.extend(bounds.into_iter().flatten().map(|bound| json!(bound as i64)));
        all.extend(bounds[1].map(|most| json!(most as i64 + 1)));
        all
    };
    let mut all = match schema["type"].as_str() {
        Some("integer") => whole_numbers(),
        Some("string") => texts(schema)[1..].iter().map(|text| json!(text)).collect(),
        Some("array") => vec![json!([])],
        Some("object") => vec![json!({})],
        Some(_) => Vec::new(),
        None => [whole_numbers(), vec![json!("100%"), json!("99999999999999999999")]].concat(),
    };
    all.extend(schema["enum"].as_array().into_iter().flatten().cloned());
    all.extend(schema.get("format").map(|_| json!([])));
    all.push(Value::Null);
    all
}

fn places(schema: &Value, path: &[Step], into: &mut Vec<Place>) {
    let fields = schema["properties"].as_object().into_iter().flatten();
    let fields = fields.map(|(name, field)| (Step::Field(name.clone()), field));
    let items = [(Step::Item, &schema["items"]), (Step::Entry, &schema["additionalProperties"])];
    for (step, below) in fields.chain(items).filter(|(_, below)| below.is_object()) {
        let path = [path, &[step]].concat();
        into.push(Place { path: path.clone(), schema: below.clone() });
        places(below, &path, into);
    }
}

/// Sets the place, or with `None` leaves it out. Whatever is missing above it becomes ordinary.
fn set(value: &mut Value, schema: &Value, path: &[Step], new: Option<Value>) {
    let Some((step, rest)) = path.split_first() else {
        *value = new.unwrap_or_default();
        return;
    };
    let (name, below) = match step {
        Step::Field(name) => (name.as_str(), &schema["properties"][name]),
        Step::Entry => ("key", &schema["additionalProperties"]),
        Step::Item => {
            if value.get(0).is_none() {
                *value = json!([null]);
            }
            return set(&mut value[0], &schema["items"], rest, new);
        }
    };
    if !value.is_object() {
        // The field that is being set is all that such an object needs.
        *value = if schema["minProperties"] == 1 { json!({}) } else { ordinary(schema) };
    }
    choose_member(value, schema, name);
    if rest.is_empty() && new.is_none() {
        value.as_object_mut().unwrap().remove(name);
    } else {
        set(&mut value[name], below, rest, new);
    }
}

impl Place {
    fn title(&self, value: Option<&Value>) -> String {
        let spell = |step: &Step| match step {
            Step::Field(name) => format!(".{name}"),
            Step::Item => "[0]".to_owned(),
            Step::Entry => ".key".to_owned(),
        };
        let path: String = self.path.iter().map(spell).collect();
        format!("{path}={}", value.map_or("(absent)".to_owned(), Value::to_string))
    }

    fn is_in_status(&self) -> bool {
        matches!(&self.path[0], Step::Field(name) if name == "status")
    }
}

impl Generator {
    pub fn new(kind: Kind, seed: u64) -> Self {
        Self { kind, schema: kind.schema(), random: fastrand::Rng::with_seed(seed) }
    }

    pub fn plain(&self, name: &str) -> Value {
        let (resource, mut object) = (self.kind.resource(), ordinary(&self.schema));
        object["apiVersion"] = json!(resource.api_version);
        object["kind"] = json!(resource.kind);
        object["metadata"] = json!({ "name": name });
        object
    }

    /// Every place gets its ordinary value, each of its edges, no value, and one of any type.
    pub fn cases(mut self) -> Vec<Case> {
        let mut all_places = Vec::new();
        places(&self.schema, &[], &mut all_places);
        let plain = self.plain("edge");
        let mut cases = metadata_cases(&plain);
        for place in &all_places {
            let values = [vec![ordinary(&place.schema), self.stray()], edges(&place.schema)];
            let values = values.concat().into_iter().map(Some).chain([None]);
            for (index, value) in values.enumerate() {
                let (title, mut object) = (place.title(value.as_ref()), plain.clone());
                set(&mut object, &self.schema, &place.path, value);
                cases.push(Case { title, object, is_ordinary: index == 0 });
            }
        }
        for _ in 0..MIXTURES {
            cases.push(self.mixture(plain.clone(), &all_places));
        }
        cases
    }

    fn stray(&mut self) -> Value {
        let all = json!(["", "\u{0}é\"", "7", 7, 0.5, true, [], [[]], [null], {}, { "key": null }]);
        self.random.choice(all.as_array().unwrap()).unwrap().clone()
    }

    fn mixture(&mut self, mut object: Value, all_places: &[Place]) -> Case {
        let in_status = self.random.bool();
        let places: Vec<&Place> =
            all_places.iter().filter(|place| place.is_in_status() == in_status).collect();
        let mut titles = Vec::new();
        for _ in 0..3 {
            let place = self.random.choice(&places).unwrap();
            let value = self.random.choice(edges(&place.schema));
            titles.push(place.title(value.as_ref()));
            set(&mut object, &self.schema, &place.path, value);
        }
        Case { title: titles.join(" "), object, is_ordinary: false }
    }
}

/// A CRD's schema leaves the metadata to the API server, so these are written out.
fn metadata_cases(plain: &Value) -> Vec<Case> {
    let last = "9999-12-31T23:59:59Z";
    let tracked = json!({
        "manager": "other", "operation": "Update", "apiVersion": plain["apiVersion"], "time": last,
        "fieldsType": "FieldsV1", "fieldsV1": { "f:metadata": { "f:labels": { "f:a": {} } } },
    });
    let owner =
        json!({ "apiVersion": "v1", "kind": "K", "name": "n", "uid": "u", "controller": null });
    let fields = [
        ("labels", json!({ "a": null })),
        ("annotations", json!({ "a": 1 })),
        ("finalizers", json!([null])),
        ("ownerReferences", json!([{}])),
        ("ownerReferences", json!([owner])),
        ("generation", json!(-1)),
        ("creationTimestamp", json!(last)),
        ("deletionTimestamp", json!(last)),
        ("deletionGracePeriodSeconds", json!(i64::MIN)),
        ("managedFields", json!([tracked])),
    ];
    let case = |(name, value): (&str, Value)| {
        let (title, mut object) = (format!(".metadata.{name}={value}"), plain.clone());
        object["metadata"][name] = value;
        Case { title, object, is_ordinary: false }
    };
    fields.into_iter().map(case).collect()
}
