//! A tenant's client: curl, with a bearer token.

use serde_json::Value;

use super::{Host, eventually};

#[derive(Clone)]
pub struct Tenant<'a> {
    pub host: &'a Host,
    pub url: String,
    pub token: String,
}

impl Host {
    /// `flags` are those of `token create`.
    #[track_caller]
    pub fn tenant(&self, flags: &str) -> Tenant<'_> {
        let url =
            self.json("stockman status -o json")["manager"]["url"].as_str().unwrap().to_owned();
        Tenant { host: self, url, token: self.run(&format!("stockman token create {flags}")) }
    }
}

impl Tenant<'_> {
    /// A command that prints the reply, and then its status on a line of its own.
    pub fn curl(&self, method: &str, path: &str, flags: &str) -> String {
        let token = if self.token.is_empty() {
            String::new()
        } else {
            format!("--oauth2-bearer {}", self.token)
        };
        let url = shlex::try_quote(&format!("{}{path}", self.url)).unwrap().into_owned();
        format!(
            r"curl -gsS --cacert home/manager-ca.crt -w '\n%{{http_code}}\n' -X {method} {token} {flags} {url}"
        )
    }

    #[track_caller]
    pub fn call_with(&self, method: &str, path: &str, flags: &str, body: &Value) -> (u16, Value) {
        self.host.write("body.json", body.to_string());
        let data = if body.is_null() { "" } else { "--json @body.json" };
        let reply = self.host.run(&self.curl(method, path, &format!("{flags} {data}")));
        let (body, status) = reply.rsplit_once('\n').unwrap();
        (status.parse().unwrap(), serde_json::from_str(body).unwrap_or_default())
    }

    #[track_caller]
    pub fn expect(&self, status: u16, method: &str, path: &str, body: &Value) -> Value {
        let (got, reply) = self.call_with(method, path, "", body);
        assert_eq!(got, status, "{method} {path} {body} answered {reply}");
        reply
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.expect(200, "GET", path, &Value::Null)
    }

    pub fn status(&self, method: &str, path: &str) -> u16 {
        self.call_with(method, path, "", &Value::Null).0
    }

    /// A SECA resource, once it is active.
    #[track_caller]
    pub fn active(&self, path: &str) -> Value {
        eventually(&format!("{path} is active"), || self.get(path)["status"]["state"] == "active");
        self.get(path)
    }
}

/// A copy with the value at that JSON pointer set, whether or not it was there.
pub fn with(value: &Value, pointer: &str, new: Value) -> Value {
    let mut copy = value.clone();
    *pointer.split('/').skip(1).fold(&mut copy, |place, name| match name.parse::<usize>() {
        Ok(index) => &mut place[index],
        Err(_) => &mut place[name],
    }) = new;
    copy
}
