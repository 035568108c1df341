# The programs that Stockman runs, for Linux on x86-64. docs/programs.md explains the format.
kubernetes:
  "1.33.4":
    - conda: kubernetes-server-1.33.4-hc050d84_0.conda
      sha256: a961963d4f91b4763933e3ca79fe67572a9a3a3826b1dfea4e159d0aca2f4cb9
    - conda: kubernetes-node-1.33.4-hc050d84_0.conda
      sha256: 9b18045f00f969cfd1691a7744bdd536e531c80b01178b73fadfc3fc181cb8aa
    - conda: kubernetes-client-1.33.4-hc050d84_0.conda
      sha256: 70e226ee1a834aa3d9d7010cdeebc5f51f52b0c370fb34e62a8ff1c8b4af32a1
  "1.34.3":
    - conda: kubernetes-server-1.34.3-h6950dcc_0.conda
      sha256: 631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907
    - conda: kubernetes-node-1.34.3-h6950dcc_0.conda
      sha256: d1f62e267993e810823d9feecd9937b0295115d285a703e345630a9df4131c16
    - conda: kubernetes-client-1.34.3-h6950dcc_0.conda
      sha256: 1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e
  "1.35.8":
    - url: https://dl.k8s.io/v1.35.8/kubernetes-server-linux-amd64.tar.gz
      sha512: e7817aa41a95b4a14966c2ec99f4b37cf2cb75809a9d427bffa3ead127bef51d778b8b1c937efa940b05dd670e82c88b6f474e975827e37ff900ffdd2cfb63ed
  "1.36.3":
    - url: https://dl.k8s.io/v1.36.3/kubernetes-server-linux-amd64.tar.gz
      sha512: b0fc15554233d9dcf7284bca259bc238aa89003dc2d821f7074f385f3825dead854ae175482ccb5632a0930ffc1d3c0eff1cda2ada972fba9a5d46033a8b1e52
  "1.37.3":
    - url: https://dl.k8s.io/v1.37.3/kubernetes-server-linux-amd64.tar.gz
      sha512: 67652f4ad6ea361297dd3dfa1f97da0da43c3f174da7f11e6056338efe931e6884571188a863990de5473c2a02498ccbde64cfd540a5bab3fd1cbb0b0fee09af

endOfLife:
  "1.33": "2026-06-28"
  "1.34": "2026-10-27"
  "1.35": "2027-02-28"
  "1.36": "2027-06-28"
  "1.37": "2027-10-28"

tools:
  runc:
    - conda: runc-1.4.1-hc050d84_0.conda
      sha256: 6966bf948a415cb97c4858720245dfe7083d9ecbd3a5260671bb65f92c891250
  libseccomp:
    - conda: libseccomp-2.6.0-hb03c661_0.conda
      sha256: 5702c323cc6e1b9327f4f2aad32269301a4189944cdc847ee3ac9d6f96694d24
  cni:
    - conda: cni-plugins-1.3.0-ha8f183a_0.conda
      sha256: 0bc7985c802700112d0e6de90bebf300518a7bf68d2767b5654ce7f90bc98245
  coredns:
    - conda: coredns-1.8.4-ha8f183a_0.tar.bz2
      sha256: c08a38880c25d4e5ac2be81f308530d3be55a25b7ee6cbeea67552a449273c7e
  helm:
    - conda: kubernetes-helm-4.2.0-h519d9b9_0.conda
      sha256: 3ffe57d53a8e727ac8c896efad0c2cd334bda2aa9d79332a0b63beccbbff693b

  # A host that cannot reach these five takes Debian's builds from its own mirror.
  etcd:
    - url: https://github.com/etcd-io/etcd/releases/download/v3.5.33/etcd-v3.5.33-linux-amd64.tar.gz
      sha256: 5025b5b24d81a9616b6e284ccd439b9a3df055ef8fdcdc142af3ec8f6a3b3c95
  containerd:
    - url: https://github.com/containerd/containerd/releases/download/v2.3.4/containerd-static-2.3.4-linux-amd64.tar.gz
      sha256: 1d0eccd52471ab75e8d4645b538f73dc635f905cd2be776366eb1036a0089595
  busybox:
    - url: https://busybox.net/downloads/binaries/1.35.0-x86_64-linux-musl/busybox
      sha256: 6e123e7f3202a8c1e9b1f94d8941580a25135382b99e8d3e34fb858bba311348
  # Its makers publish no binary. These are Debian 13's, from the archive that keeps superseded files.
  nftables:
    - url: https://snapshot.debian.org/archive/debian/20261020T000000Z/pool/main/n/nftables/nftables_1.1.3-1_amd64.deb
      sha256: 2ddfa61baaf3a76e2c499db9e521ba6affb226f85af0b6fef739f346ac5f0c39
    - url: https://snapshot.debian.org/archive/debian/20261020T000000Z/pool/main/libb/libbsd/libbsd0_0.12.2-2_amd64.deb
      sha256: e5a85986fa6bec3307ab1bc860736b478b331882bc45e17675a7bdf88eecb43a
    - url: https://snapshot.debian.org/archive/debian/20261020T000000Z/pool/main/g/glibc/libc6_2.41-12+deb13u4_amd64.deb
      sha256: 967aa62605721081c3eb2a17650611a792aa802d76a6511d1840242623d204c9
    - url: https://snapshot.debian.org/archive/debian/20261020T000000Z/pool/main/libe/libedit/libedit2_3.1-20250104-1_amd64.deb
      sha256: b002ea172b9c1e34a67bc497c523c67bb74c3f0a4e98113cb083990a1f1d3bfe
    - url: https://snapshot.debian.org/archive/debian/20261020T000000Z/pool/main/g/gmp/libgmp10_6.3.0+dfsg-3_amd64.deb
      sha256: d0d0265eb01770f17afd0f7c8c0622f80479dcfbbe13653a0debeec61464e622
    - url: https://snapshot.debian.org/archive/debian/20261020T000000Z/pool/main/j/jansson/libjansson4_2.14-2+b3_amd64.deb
      sha256: 60707a62fe6c1228c3389b12a13ca4efd76defc5532473e547a29e99cf7d2a6e
    - url: https://snapshot.debian.org/archive/debian/20261020T000000Z/pool/main/libm/libmd/libmd0_1.1.0-2+b1_amd64.deb
      sha256: 7244ec3839b61fac0c1884fe08aaa040f26e8f1f35f1f5d3482eacefd30d1b44
    - url: https://snapshot.debian.org/archive/debian/20261020T000000Z/pool/main/libm/libmnl/libmnl0_1.0.5-3_amd64.deb
      sha256: 4ec9c1096e0b954e3bdb03a62314ee7f49999045d3d55be3e4ded520ffc9baf5
    - url: https://snapshot.debian.org/archive/debian/20261020T000000Z/pool/main/n/nftables/libnftables1_1.1.3-1_amd64.deb
      sha256: c7cbee3dce8452ae5c3c4269f6f52e96b896d36a46ea3c490e0e11e8ff359896
    - url: https://snapshot.debian.org/archive/debian/20261020T000000Z/pool/main/libn/libnftnl/libnftnl11_1.2.9-1_amd64.deb
      sha256: 1b3eae46bfb9c6ab44e404797fb45278045f926d73974a84097ad47a3e27d983
    - url: https://snapshot.debian.org/archive/debian/20261020T000000Z/pool/main/n/ncurses/libtinfo6_6.5+20250216-2_amd64.deb
      sha256: 8b9f6a7983e9418564e48a627518de4c03917b56efe68d7f3e93bd8fffa1cc10
    - url: https://snapshot.debian.org/archive/debian/20261020T000000Z/pool/main/i/iptables/libxtables12_1.8.11-2_amd64.deb
      sha256: 4de5aa59faef5e98d6ba9f5f521a915be5641f224f597862f8d29e8319e8db16
  passt:
    - url: https://snapshot.debian.org/archive/debian/20261020T000000Z/pool/main/p/passt/passt_0.0~git20250503.587980c-2+deb13u1_amd64.deb
      sha256: dfbca023b20c84a3345e36bbbe182c18bf262583d31386fc7e3050a708850f0d
    - url: https://snapshot.debian.org/archive/debian/20261020T000000Z/pool/main/g/glibc/libc6_2.41-12+deb13u4_amd64.deb
      sha256: 967aa62605721081c3eb2a17650611a792aa802d76a6511d1840242623d204c9
