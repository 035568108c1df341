//! A host that is not Debian, with a release that its user has added, all from a loopback mirror.

use crate::harness::*;

/// The archives have their makers' names and layouts, around the programs that are in the cache.
const MIRROR: &str = r#"
stockman up --empty; stockman stop
bin="$STOCKMAN_HOME/programs/bin"
mkdir -p mirror pack/etcd-v3.5.33-linux-amd64 pack/bin
cp "$bin"/{etcd,etcdutl} pack/etcd-v3.5.33-linux-amd64/
cp "$bin"/{containerd,containerd-shim-runc-v2,ctr} pack/bin/
cp "$bin"/{busybox,kubectl,kubelet,kube-*} mirror/
tar -C pack -c etcd-v3.5.33-linux-amd64 | gzip -1 > mirror/etcd-v3.5.33-linux-amd64.tar.gz
tar -C pack -c bin | gzip -1 > mirror/containerd-static-1.7.34-linux-amd64.tar.gz
stockman down --yes

entry() { for file; do echo "    - {url: 'http://127.0.0.1:8000/${file#*/}', sha256: '$(sha256sum "$file" | cut -c-64)'}"; done; }
{
    echo 'kubernetes:'; echo '  1.34.99:'; entry mirror/kube*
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
    host.write("fleet.yaml", manifest("demo", "local", "1.34", 1, ""));
    host.run("stockman --cache cache up --timeout 3m -f fleet.yaml");
    assert_says(
        &host.run("cat mirror.log"),
        &["url:/etcd-v3.5.33", "url:/containerd-static", "url:/busybox", "url:/kubelet"],
    );
    assert_says(&host.run("stockman get clusters"), &["1.34.99"]);
    let demo = host.cluster("demo");
    assert!(
        !host.on(&demo.nodes()[0], "ls /opt/stockman/bin").contains("nft"),
        "it used Debian's nft"
    );
    demo.deploy_hello();
    assert_says(&demo.fetch("deployment/hello", "http://hello"), &["hello from"]);
}
