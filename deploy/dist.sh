#!/usr/bin/env bash
# Packs a release around a static binary. `cargo xtask dist` runs it, on Debian.
# Usage: dist.sh BINARY CACHE OUT
set -euo pipefail
shopt -s inherit_errexit
umask 022
binary=$(realpath "$1") cache=$(realpath -m "$2") out=$(realpath -m "$3")
cd "$(dirname "$0")/.."
version=$("$binary" --version | cut -d' ' -f2)
name=stockman-$version
rm -rf "$out" && mkdir -p "$out"
work=$(mktemp -d "$out/.work.XXXXXX")
trap 'rm -rf "$work"' EXIT
SOURCE_DATE_EPOCH=$(git log -1 --format=%ct)
export SOURCE_DATE_EPOCH

if readelf --program-headers "$binary" | grep -q INTERP; then
  echo "$binary is not static" >&2
  exit 1
fi
grep -qx ID=debian /etc/os-release || { echo "it builds a Debian package, so run this on Debian" >&2; exit 1; }

pack() { tar --create --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" --mode=a+rX -C "$@"; }
digest() { sha256sum "$@" | cut -d' ' -f1; }

tarball() {
  local top=$work/$name shell
  install -D "$binary" "$top/stockman"
  cp -r LICENSE README.md CHANGELOG.md CONTRIBUTING.md docs examples deploy/{stockman.service,monitoring} "$top"
  "$binary" man "$top/man"
  mkdir "$top/completions"
  for shell in bash zsh fish; do "$binary" completions "$shell" >"$top/completions/$shell"; done
  pack "$work" "$name" | gzip -n >"$out/$name-linux-amd64.tar.gz"
}

debian() {
  local root=$work/debian top=$work/$name
  install -D "$binary" "$root/usr/bin/stockman"
  install -Dm644 deploy/stockman.service -t "$root/lib/systemd/system"
  install -Dm644 "$top"/man/* -t "$root/usr/share/man/man1" && gzip -n "$root"/usr/share/man/man1/*
  install -Dm644 "$top/completions/bash" "$root/usr/share/bash-completion/completions/stockman"
  install -Dm644 "$top/completions/zsh" "$root/usr/share/zsh/vendor-completions/_stockman"
  install -Dm644 "$top/completions/fish" "$root/usr/share/fish/vendor_completions.d/stockman.fish"
  install -Dm644 LICENSE "$root/usr/share/doc/stockman/copyright"
  cp -r "$top"/{README.md,CHANGELOG.md,docs,examples,monitoring} "$root/usr/share/doc/stockman"
  install -Dm644 /dev/stdin "$root/DEBIAN/control" <<END
Package: stockman
Version: $version
Architecture: amd64
Maintainer: The Stockman project
Installed-Size: $(du -sk "$root" | cut -f1)
Section: admin
Priority: optional
Recommends: ca-certificates, sudo
Description: managed Kubernetes service for your own infrastructure
 Creates machines, joins them as nodes, and scales, heals, upgrades and
 retires them. The service is installed, and not started.
END
  dpkg-deb --root-owner-group -Zgzip --build "$root" "$out/stockman_${version}_amd64.deb" >/dev/null
}

# Prints the digest of the archive before it is compressed.
offline() {
  "$binary" --home /nonexistent --cache "$cache" artifacts fetch >&2
  mkdir "$work/$name/programs"
  cp -r --reflink=auto "$cache"/{files,packages} "$work/$name/programs"
  touch "$work/$name/programs/bundled"
  pack "$work" "$name" >"$work/offline.tar"
  gzip -n3 <"$work/offline.tar" >"$out/$name-offline.tar.gz"
  digest "$work/offline.tar"
}

# Moves a file into the image, and prints its descriptor's fields.
blob() {
  local sum size
  sum=$(digest "$2") size=$(stat -c%s "$2")
  mv "$2" "$work/image/blobs/sha256/$sum"
  echo "\"mediaType\": \"application/vnd.oci.image.$1\", \"digest\": \"sha256:$sum\", \"size\": $size"
}

# The offline bundle is its main layer, so a manager in a pod downloads nothing.
image() {
  local base=$work/base
  mkdir -p "$work/image/blobs/sha256" "$base/usr/bin"
  ln -s "/$name/stockman" "$base/usr/bin/stockman"
  install -Dm644 /etc/ssl/certs/ca-certificates.crt -t "$base/etc/ssl/certs"
  pack "$base" etc usr >"$work/base.tar"
  ln "$out/$name-offline.tar.gz" "$work/bundle"
  cat >"$work/config" <<END
{"architecture": "amd64", "os": "linux",
 "config": {"Entrypoint": ["stockman"], "User": "65532:65532",
   "Env": ["PATH=/usr/bin", "STOCKMAN_HOME=/var/lib/stockman/home", "STOCKMAN_CACHE=/$name/programs"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(digest "$work/base.tar")", "sha256:$1"]}}
END
  cat >"$work/manifest" <<END
{"schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json",
 "config": {$(blob config.v1+json "$work/config")},
 "layers": [{$(blob layer.v1.tar "$work/base.tar")}, {$(blob layer.v1.tar+gzip "$work/bundle")}]}
END
  cat >"$work/image/index.json" <<END
{"schemaVersion": 2, "manifests": [{$(blob manifest.v1+json "$work/manifest"), "annotations":
  {"io.containerd.image.name": "localhost/stockman:$version", "org.opencontainers.image.ref.name": "$version"}}]}
END
  echo '{"imageLayoutVersion": "1.0.0"}' >"$work/image/oci-layout"
  pack "$work/image" blobs index.json oci-layout >"$out/$name-image.tar"
}

chart() {
  mkdir "$work/chart" && cp -r deploy/chart "$work/chart/stockman"
  sed -i -E "s/^(version|appVersion): .*/\\1: $version/" "$work/chart/stockman/Chart.yaml"
  pack "$work/chart" stockman | gzip -n >"$out/$name-chart.tgz"
}

tarball
debian
bundle=$(offline)
image "$bundle"
chart
cd "$out"
sha256sum stockman* | tee SHA256SUMS
