//! Fetching from a loopback mirror that misbehaves. The archives here hold stand-in files.
#![allow(clippy::unwrap_used)]

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
};

use stockman_api::{Digest, Role, Version};
use stockman_artifacts::{Cache, Catalogue, Distribution, Error, Programs};
use tempfile::TempDir;

const FILES: &str = "kube-apiserver kube-controller-manager kube-scheduler kubelet kube-proxy kubectl etcd etcdutl \
    containerd containerd-shim-runc-v2 ctr runc libseccomp.so.2.6.0 bridge host-local loopback portmap ptp coredns busybox helm";
const RELEASE: Version = Version { major: 1, minor: 35, patch: 0 };

fn archive(names: &str) -> Vec<u8> {
    let mut tar =
        tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none()));
    for name in names.split_whitespace() {
        let content = format!("#!/bin/sh\necho {name}\n");
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o755);
        tar.append_data(&mut header, format!("release/bin/{name}"), content.as_bytes()).unwrap();
    }
    tar.into_inner().unwrap().finish().unwrap()
}

#[derive(Default)]
struct Behaviour {
    /// How many more bytes are sent before every connection is cut.
    allowance: Option<usize>,
    ignores_ranges: bool,
    /// The first byte that each request asked for.
    asked: Vec<usize>,
}

struct Mirror {
    dir: TempDir,
    behaviour: Arc<Mutex<Behaviour>>,
}

impl Mirror {
    fn new(body: Vec<u8>, sha256: Digest) -> Self {
        stockman_pki::install_tls();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let entry = format!(
            "[{{url: 'http://user:hunter2@{}/all.tar.gz', sha256: '{sha256}'}}]",
            listener.local_addr().unwrap()
        );
        let tools =
            ["etcd", "containerd", "runc", "libseccomp", "cni", "coredns", "busybox", "helm"]
                .map(|tool| format!("{tool}: {entry}"));
        let mirror = Self { dir: TempDir::new().unwrap(), behaviour: Arc::default() };
        let catalogue = format!(
            "\u{feff}kubernetes: {{1.35.0: {entry}}}\r\ntools: {{{}}}\r\n",
            tools.join(", ")
        );
        std::fs::write(mirror.dir.path().join("catalogue.yaml"), catalogue).unwrap();

        let behaviour = mirror.behaviour.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let head: Vec<String> = BufReader::new(&stream)
                    .lines()
                    .map(Result::unwrap)
                    .take_while(|line| !line.is_empty())
                    .collect();
                let asked = head.iter().find_map(|line| {
                    line.strip_prefix("range: bytes=")?.trim_end_matches('-').parse().ok()
                });
                let mut behaviour = behaviour.lock().unwrap();
                behaviour.asked.push(asked.unwrap_or(0));
                let start = asked.filter(|_| !behaviour.ignores_ranges);
                let rest = &body[start.unwrap_or(0)..];
                let sent = behaviour.allowance.map_or(rest.len(), |left| left.min(rest.len()));
                behaviour.allowance = behaviour.allowance.map(|left| left - sent);
                let status = if start.is_some() { 206 } else { 200 };
                write!(
                    stream,
                    "HTTP/1.1 {status} OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n",
                    rest.len()
                )
                .unwrap();
                stream.write_all(&rest[..sent]).unwrap();
            }
        });
        mirror
    }

    fn serving(names: &str) -> Self {
        Self::new(archive(names), Digest::of(archive(names)))
    }

    fn cache(&self) -> Cache {
        Cache::new(self.dir.path().join("cache"))
    }

    async fn fetch(&self) -> Result<Programs, Error> {
        let catalogue =
            Catalogue::load(&self.dir.path().join("catalogue.yaml"), Distribution::Other)?;
        Programs::fetch(&self.cache(), &catalogue, RELEASE, &|_, _, _| {}).await
    }

    fn kubelet(&self, programs: &Programs) -> std::path::PathBuf {
        self.cache().path(programs.for_role(Role::Worker)["bin/kubelet"].sha256)
    }

    fn asked(&self) -> Vec<usize> {
        std::mem::take(&mut self.behaviour.lock().unwrap().asked)
    }
}

#[tokio::test]
async fn a_broken_download_resumes_and_a_full_cache_needs_no_network() {
    for ignores_ranges in [false, true] {
        let mirror = Mirror::serving(FILES);
        mirror.behaviour.lock().unwrap().allowance = Some(5000);
        let error = mirror.fetch().await.unwrap_err().to_string();
        assert!(
            error.contains("all.tar.gz from 127.0.0.1") && !error.contains("hunter2"),
            "{error}"
        );

        *mirror.behaviour.lock().unwrap() = Behaviour { ignores_ranges, ..Behaviour::default() };
        let programs = mirror.fetch().await.unwrap();
        assert_eq!(mirror.asked()[..2], [5000, 0]);
        assert_eq!(
            std::fs::read_to_string(mirror.kubelet(&programs)).unwrap(),
            "#!/bin/sh\necho kubelet\n"
        );
        mirror.fetch().await.unwrap();
        assert!(mirror.asked().is_empty());
    }
}

#[tokio::test]
async fn an_archive_that_fails_its_checksum_is_never_unpacked() {
    let mirror = Mirror::new(archive(FILES), Digest::of("something else"));
    assert!(matches!(mirror.fetch().await, Err(Error::Checksum { .. })));
    for folder in ["files", "downloads"] {
        assert_eq!(std::fs::read_dir(mirror.cache().root().join(folder)).unwrap().count(), 0);
    }
}

#[tokio::test]
async fn an_archive_that_lacks_a_program_is_named() {
    let error = Mirror::serving(&FILES.replace("kubelet", "")).fetch().await.unwrap_err();
    assert!(
        error.to_string().starts_with("the archives for Kubernetes 1.35.0 hold no kubelet"),
        "{error}"
    );
}

#[tokio::test]
async fn a_damaged_file_is_fetched_again() {
    let mirror = Mirror::serving(FILES);
    let kubelet = mirror.kubelet(&mirror.fetch().await.unwrap());
    let good = std::fs::read_to_string(&kubelet).unwrap();
    std::fs::remove_file(&kubelet).unwrap();
    std::fs::write(&kubelet, good.to_uppercase()).unwrap();
    assert_eq!(mirror.cache().discard_damaged().unwrap(), 1);
    mirror.fetch().await.unwrap();
    assert_eq!(std::fs::read_to_string(&kubelet).unwrap(), good);
}

#[test]
fn a_mistake_in_the_catalogue_names_its_file_and_line() {
    let dir = TempDir::new().unwrap();
    let file = dir.path().join("catalogue.yaml");
    for (text, expected) in [
        (
            "kubernetes:\n  1.35.0:\n    - {url: 'https://example.test/k', sha256: abc}",
            "64 hex digits",
        ),
        ("kubernetes:\n  '1.35': []", "all three numbers"),
        ("tools:\n  etdc: []", "etcd"),
    ] {
        std::fs::write(&file, text).unwrap();
        let error = Catalogue::load(&file, Distribution::Debian).unwrap_err().to_string();
        assert!(
            error.contains("catalogue.yaml") && error.contains("line") && error.contains(expected),
            "{error}"
        );
    }
}
