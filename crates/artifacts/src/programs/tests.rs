//! Fetching from a loopback mirror that misbehaves. The archives here hold simulated programs.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
};

use stockman_api::{Digest, Role, Version};
use tempfile::TempDir;

use crate::{Cache, Catalogue, Error, HeldPrograms, Programs};

const FILES: &str = "kube-apiserver kube-controller-manager kube-scheduler kubelet kube-proxy kubectl etcd etcdutl \
    containerd containerd-shim-runc-v2 ctr runc libseccomp.so.2.6.0 bridge host-local loopback portmap ptp coredns busybox helm \
    nft ld-linux-x86-64.so.2 libbsd.so.0 libc.so.6 libedit.so.2 libgmp.so.10 libjansson.so.4 libmd.so.0 libmnl.so.0 \
    libnftables.so.1 libnftnl.so.11 libtinfo.so.6 libxtables.so.12 passt";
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
    /// Every request is answered with this status.
    refusal: Option<u16>,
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
        let tools = [
            "etcd",
            "containerd",
            "runc",
            "libseccomp",
            "cni",
            "coredns",
            "busybox",
            "helm",
            "nftables",
            "passt",
        ]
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
                let status = behaviour.refusal.unwrap_or(if start.is_some() { 206 } else { 200 });
                write!(
                    stream,
                    "HTTP/1.1 {status} OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n",
                    rest.len()
                )
                .unwrap();
                // A client that was refused does not wait for the body.
                stream.write_all(&rest[..sent]).ok();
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

    fn catalogue(&self) -> Catalogue {
        Catalogue::load(&self.dir.path().join("catalogue.yaml")).unwrap()
    }

    async fn fetch(&self) -> Result<Programs, Error> {
        self.fetch_into(&self.cache()).await
    }

    async fn fetch_into(&self, cache: &Cache) -> Result<Programs, Error> {
        Programs::fetch(cache, &self.catalogue(), RELEASE, &|_, _, _| {}).await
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

#[tokio::test]
async fn a_retry_can_help_a_busy_mirror_but_not_a_wrong_address() {
    let mirror = Mirror::serving(FILES);
    for (status, is_retryable) in [(404, false), (429, true), (503, true)] {
        mirror.behaviour.lock().unwrap().refusal = Some(status);
        let error = mirror.fetch().await.unwrap_err();
        assert!(error.to_string().contains(&status.to_string()), "{error}");
        assert_eq!((error.is_retryable(), mirror.asked().len()), (is_retryable, 1));
    }
}

#[tokio::test]
async fn a_download_that_was_resumed_from_a_bad_part_starts_again() {
    let mirror = Mirror::serving(FILES);
    let part = mirror.cache().downloads_dir().join(Digest::of(archive(FILES)).to_string());
    stockman_disk::write(&part, "junk").unwrap();
    mirror.fetch().await.unwrap();
    assert_eq!(mirror.asked()[..2], [4, 0]);
    assert!(!part.exists() && !mirror.cache().scratch_dir().exists());
}

#[tokio::test]
async fn each_role_gets_only_its_programs_and_the_images_have_their_names() {
    use stockman_api::agent::image::{BUSYBOX, COREDNS, PAUSE};
    let mirror = Mirror::serving(FILES);
    let cached = || Programs::cached(&mirror.cache(), &mirror.catalogue(), RELEASE).unwrap();
    assert!(cached().is_none());
    let programs = mirror.fetch().await.unwrap();
    assert_eq!(cached().unwrap().helm().unwrap().sha256, Digest::of("#!/bin/sh\necho helm\n"));

    let paths = |role| {
        let paths = programs.for_role(role).into_keys();
        Vec::from_iter(paths.filter(|path| !path.starts_with("nft/"))).join(" ")
    };
    assert_eq!(
        paths(Role::ControlPlane),
        "bin/etcd bin/etcdutl bin/kube-apiserver bin/kube-controller-manager bin/kube-scheduler bin/nft"
    );
    assert_eq!(
        paths(Role::Worker),
        "bin/containerd bin/containerd-shim-runc-v2 bin/ctr bin/kube-proxy bin/kubelet bin/nft bin/runc \
         cni/bridge cni/host-local cni/loopback cni/portmap cni/ptp lib/libseccomp.so.2"
    );
    let images = mirror.cache().path(programs.images().unwrap().sha256);
    assert_eq!(crate::image_names(&images).unwrap(), [PAUSE, BUSYBOX, COREDNS]);

    let folder = mirror.dir.path().join("links");
    programs.link(&mirror.cache(), &folder).unwrap();
    assert_eq!(folder.join("bin/kubelet").read_link().unwrap(), mirror.kubelet(&programs));
}

#[tokio::test]
async fn a_cleared_cache_is_refilled_from_the_home_and_downloads_only_what_is_damaged_there() {
    let mirror = Mirror::serving(FILES);
    let programs = mirror.fetch().await.unwrap();
    let held = HeldPrograms::new(mirror.dir.path().join("held"));
    held.hold(&mirror.cache(), &programs).unwrap();
    stockman_disk::remove(mirror.cache().root()).unwrap();
    let folder = mirror.dir.path().join("links");
    held.link(programs.files(), &folder).unwrap();
    let helm = std::fs::read_to_string(folder.join("bin/helm")).unwrap();
    stockman_disk::write(&held.path(programs.helm().unwrap().sha256), helm.to_uppercase()).unwrap();

    mirror.asked();
    let again = mirror.fetch_into(&mirror.cache().with_spare(&held)).await.unwrap();
    assert_eq!((again.files(), mirror.asked().len()), (programs.files(), 1));
}

#[tokio::test]
async fn an_offline_bundle_fills_a_cache_unless_it_is_damaged_or_is_none() {
    let mirror = Mirror::serving(FILES);
    let programs = mirror.fetch().await.unwrap();
    let bundle = mirror.cache();
    let cache = Cache::new(mirror.dir.path().join("offline"));
    let refusal = || cache.import(&bundle, |_, _| {}).unwrap_err().to_string();
    assert!(refusal().contains("is not from an offline bundle"));

    stockman_disk::write(&bundle.root().join("bundled"), "").unwrap();
    cache.import(&bundle, |_, _| {}).unwrap();
    mirror.asked();
    assert_eq!(mirror.fetch_into(&cache).await.unwrap().files(), programs.files());
    assert!(mirror.asked().is_empty());

    stockman_disk::write(&mirror.kubelet(&programs), "other").unwrap();
    assert!(refusal().contains("is damaged"));
}

#[tokio::test]
async fn a_release_can_be_had_while_it_is_served_and_once_it_is_fetched() {
    let mirror = Mirror::serving(FILES);
    let mut catalogue = Catalogue::default();
    let file = mirror.dir.path().join("catalogue.yaml");
    catalogue.add(&file, &std::fs::read(&file).unwrap()).unwrap();
    let is_out_of_reach = async |refusal| {
        mirror.behaviour.lock().unwrap().refusal = refusal;
        crate::out_of_reach(&mirror.cache(), &catalogue).await.contains(&RELEASE)
    };
    assert!(is_out_of_reach(Some(404)).await);
    assert!(!is_out_of_reach(None).await);
    mirror.fetch().await.unwrap();
    mirror.asked();
    assert!(!is_out_of_reach(Some(404)).await && mirror.asked().is_empty());
}
