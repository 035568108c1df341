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

  # Debian hosts take these three from Debian 13 instead.
  etcd:
    - url: https://github.com/etcd-io/etcd/releases/download/v3.5.33/etcd-v3.5.33-linux-amd64.tar.gz
      sha256: 5025b5b24d81a9616b6e284ccd439b9a3df055ef8fdcdc142af3ec8f6a3b3c95
  containerd:
    - url: https://github.com/containerd/containerd/releases/download/v1.7.34/containerd-static-1.7.34-linux-amd64.tar.gz
      sha256: 8e244782bbbbe39b2213b961f0939974e88b33f68bed13c6b51f8b4c4ab8ca47
  busybox:
    - url: https://busybox.net/downloads/binaries/1.35.0-x86_64-linux-musl/busybox
      sha256: 6e123e7f3202a8c1e9b1f94d8941580a25135382b99e8d3e34fb858bba311348
