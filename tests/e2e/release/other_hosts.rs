//! A host that is not Debian, with a release that its user has added, all from a loopback mirror.

use crate::harness::*;

/// The archives have their makers' names and layouts, around the programs that are in the cache.
const MIRROR: &str = r#"
stockman up --empty; stockman stop
bin="$STOCKMAN_HOME/programs/bin"
mkdir -p mirror pack/etcd-v3.5.33-linux-amd64 pack/bin
cp "$bin"/{etcd,etcdutl} pack/etcd-v3.5.33-linux-amd64/
cp "$bin"/{containerd,containerd-shim-runc-v2,ctr} pack/bin/
cp "$bin"/busybox mirror/
mkdir -p mirror/v1.34.99 pack/kubernetes/server/bin; cp "$bin"/{kubectl,kubelet,kube-*} pack/kubernetes/server/bin/
server=mirror/v1.34.99/kubernetes-server-linux-amd64.tar.gz
tar -C pack -c kubernetes | gzip -1 > $server; sha512sum $server | cut -c-128 > $server.sha512
echo -n v1.34.99 > mirror/stable-1.34.txt
tar -C pack -c etcd-v3.5.33-linux-amd64 | gzip -1 > mirror/etcd-v3.5.33-linux-amd64.tar.gz
tar -C pack -c bin | gzip -1 > mirror/containerd-static-2.3.4-linux-amd64.tar.gz
stockman down --yes

entry() { for file; do echo "    - {url: 'http://127.0.0.1:8000/${file#*/}', sha256: '$(sha256sum "$file" | cut -c-64)'}"; done; }
{
    echo 'tools:'; for tool in etcd containerd busybox; do echo "  $tool:"; entry mirror/$tool*; done
} > home/catalogue.yaml
mkdir cache; cp -r "$STOCKMAN_CACHE"/{packages,files} cache/
echo ID=fedora > os-release; mount --bind os-release /etc/os-release
setsid mirror/busybox httpd -f -vv -p 127.0.0.1:8000 -h mirror >mirror.log 2>&1 &
"#;

#[test]
#[ignore = "slow: cargo xtask release"]
fn makers_archives_and_an_added_release_run_a_pod() {
    let host = Host::new();
    host.run(MIRROR);
    let add = |version: &str| {
        format!("stockman --cache cache artifacts add {version} --mirror http://127.0.0.1:8000")
    };
    assert_says(&host.fails(&add("1.34.98")), &["404"]);
    assert_says(&host.run(&add("1.34")), &["Kubernetes 1.34.99 is now in"]);
    assert_says(&host.run(&add("1.34.99")), &["already"]);
    assert_says(
        &host.run("stockman --cache cache artifacts fetch 2>&1"),
        &["1.34.99 is in", "Kubernetes 1.37.3 is skipped"],
    );
    host.write("fleet.yaml", manifest("demo", "local", "1.34", 1, ""));
    host.run("stockman --cache cache up --timeout 3m -f fleet.yaml");
    assert_says(
        &host.run("cat mirror.log"),
        &[
            "url:/etcd-v3.5.33",
            "url:/containerd-static",
            "url:/busybox",
            "url:/v1.34.99/kubernetes-server",
        ],
    );
    assert_says(&host.run("stockman get clusters"), &["1.34.99"]);
    let demo = host.cluster("demo");
    assert_says(&host.on(&demo.nodes()[0], "ls /opt/stockman/bin"), &["nft"]);
    demo.deploy_hello();
    assert_says(&demo.fetch("deployment/hello", "http://hello"), &["hello from"]);
}
