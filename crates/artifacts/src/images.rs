//! The built-in container images, as OCI archives, and the names in anyone's archive.

use std::{
    io::{self, Read, Write},
    path::Path,
    process::Command,
};

use serde_json::{Value, json};
use stockman_api::{
    Digest,
    agent::{File, image},
};
use tar::{Builder, EntryType, Header};

use crate::{Cache, Files};

/// Part of the cache key. Raise it when the images' content changes.
pub const RECIPE: u32 = 1;
const MAX_INDEX_BYTES: u64 = 4 << 20;

pub fn build(cache: &Cache, busybox: File, coredns: File) -> io::Result<Files> {
    let shell = shell_layer(&cache.path(busybox.sha256))?;
    let mut dns = Builder::new(Vec::new());
    append(&mut dns, "coredns", 0o755, &fs_err::read(cache.path(coredns.sha256))?)?;
    let dns = dns.into_inner()?;

    // As process 1 of a pod, the shell reaps orphans while it waits.
    let pause = ["/bin/sh", "-c", "trap exit TERM INT; while :; do sleep 86400 & wait; done"];
    let images = [
        (image::PAUSE, &shell, json!({ "Entrypoint": pause, "User": "65535:65535" })),
        (image::BUSYBOX, &shell, json!({ "Cmd": ["sh"] })),
        (image::COREDNS, &dns, json!({ "Entrypoint": ["/coredns"], "User": "65534:65534" })),
    ];
    let mut draft = cache.draft()?;
    let mut archive = Builder::new(draft.as_file_mut());
    let mut manifests = Vec::new();
    for (name, layer, mut config) in images {
        config["Env"] = json!(["PATH=/bin"]);
        let layer = blob(&mut archive, "layer.v1.tar", layer)?;
        let rootfs = json!({ "type": "layers", "diff_ids": [layer["digest"]] });
        let config =
            json!({ "architecture": "amd64", "os": "linux", "config": config, "rootfs": rootfs });
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": "application/vnd.oci.image.manifest.v1+json",
            "config": blob(&mut archive, "config.v1+json", config.to_string().as_bytes())?,
            "layers": [layer],
        });
        let mut entry = blob(&mut archive, "manifest.v1+json", manifest.to_string().as_bytes())?;
        entry["annotations"] = json!({ "io.containerd.image.name": name });
        manifests.push(entry);
    }
    let index = json!({ "schemaVersion": 2, "manifests": manifests });
    append(&mut archive, "index.json", 0o644, index.to_string().as_bytes())?;
    append(&mut archive, "oci-layout", 0o644, br#"{"imageLayoutVersion":"1.0.0"}"#)?;
    archive.into_inner()?;
    Ok([("images.tar".to_owned(), cache.keep(draft)?)].into())
}

fn shell_layer(busybox: &Path) -> io::Result<Vec<u8>> {
    use std::os::unix::process::CommandExt;
    let applets = Command::new(busybox).arg0("busybox").arg("--list").output()?.stdout;
    let mut layer = Builder::new(Vec::new());
    for (folder, mode) in [("bin", 0o755), ("etc", 0o755), ("root", 0o700), ("tmp", 0o1777)] {
        layer.append_data(&mut header(EntryType::Directory, mode, 0), folder, io::empty())?;
    }
    append(&mut layer, "bin/busybox", 0o755, &fs_err::read(busybox)?)?;
    let users = "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n";
    append(&mut layer, "etc/passwd", 0o644, users.as_bytes())?;
    append(&mut layer, "etc/group", 0o644, b"root:x:0:\nnogroup:x:65534:\n")?;
    for applet in String::from_utf8_lossy(&applets).lines().filter(|name| *name != "busybox") {
        layer.append_link(
            &mut header(EntryType::Symlink, 0o777, 0),
            format!("bin/{applet}"),
            "busybox",
        )?;
    }
    layer.into_inner()
}

/// The header has no owner or time, so that the same programs give the same image.
fn header(kind: EntryType, mode: u32, size: usize) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size as u64);
    header
}

fn append(tar: &mut Builder<impl Write>, path: &str, mode: u32, content: &[u8]) -> io::Result<()> {
    tar.append_data(&mut header(EntryType::Regular, mode, content.len()), path, content)
}

/// Adds a blob, and returns its descriptor.
fn blob(archive: &mut Builder<impl Write>, media_type: &str, content: &[u8]) -> io::Result<Value> {
    let digest = Digest::of(content);
    append(archive, &format!("blobs/sha256/{digest}"), 0o644, content)?;
    Ok(json!({
        "mediaType": format!("application/vnd.oci.image.{media_type}"),
        "digest": format!("sha256:{digest}"),
        "size": content.len(),
    }))
}

/// The names of the images in an OCI archive, or in one that `docker save` wrote.
pub fn image_names(path: &Path) -> io::Result<Vec<String>> {
    let invalid = |cause: &str| io::Error::new(io::ErrorKind::InvalidData, cause);
    let not_an_archive = |_| {
        invalid(
            "it is not an uncompressed OCI archive; make one with `docker save` or `podman save`",
        )
    };
    let mut oci = None;
    let mut docker = None;
    let mut archive = tar::Archive::new(fs_err::File::open(path)?);
    for entry in archive.entries_with_seek()? {
        let entry = entry.map_err(not_an_archive)?;
        let slot = match entry.path()?.to_string_lossy().trim_start_matches("./") {
            "index.json" => &mut oci,
            "manifest.json" => &mut docker,
            _ => continue,
        };
        *slot =
            serde_json::from_reader::<_, Value>(io::BufReader::new(entry.take(MAX_INDEX_BYTES)))
                .ok();
    }
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let text = |value: &Value| value.as_str().map(str::to_owned);
    let names: Vec<String> = match (oci, docker) {
        (Some(index), _) => (list(&index["manifests"]).iter().map(|entry| &entry["annotations"]))
            .filter_map(|annotations| {
                // In many archives this second name is a bare tag, which no pod could ask for.
                let full = text(&annotations["org.opencontainers.image.ref.name"])
                    .filter(|name| name.contains('/'));
                text(&annotations["io.containerd.image.name"]).or(full)
            })
            .collect(),
        (None, Some(manifest)) => list(&manifest)
            .iter()
            .flat_map(|entry| list(&entry["RepoTags"]))
            .filter_map(|tag| text(&tag))
            .collect(),
        (None, None) => return Err(not_an_archive(io::ErrorKind::InvalidData.into())),
    };
    if names.is_empty() {
        return Err(invalid(
            "its images have no full names; save them by a name like example.com/app:1",
        ));
    }
    Ok(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(entries: &[(&str, Value)]) -> io::Result<Vec<String>> {
        let mut archive = Builder::new(tempfile::NamedTempFile::new().unwrap());
        for (path, content) in entries {
            append(&mut archive, path, 0o644, content.to_string().as_bytes()).unwrap();
        }
        image_names(archive.into_inner().unwrap().path())
    }

    fn index(name: &str) -> (&'static str, Value) {
        let annotations = json!({ "org.opencontainers.image.ref.name": name });
        ("index.json", json!({ "manifests": [{ "annotations": annotations }] }))
    }

    #[test]
    fn an_archives_names_come_from_its_oci_index_or_else_from_dockers_manifest() {
        let docker = ("manifest.json", json!([{ "RepoTags": ["a:1", "a:2"] }]));
        assert_eq!(names(&[docker.clone(), index("a.test/b:1")]).unwrap(), ["a.test/b:1"]);
        assert_eq!(names(&[docker]).unwrap(), ["a:1", "a:2"]);
    }

    #[test]
    fn an_archive_that_no_pod_could_use_is_refused() {
        for (entry, cause) in
            [(index("latest"), "no full names"), (("other", json!({})), "not an uncompressed OCI")]
        {
            let error = names(&[entry]).unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
            assert_eq!(error.kind(), io::ErrorKind::InvalidData);
        }
    }
}
