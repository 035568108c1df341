#!/usr/bin/env bash
# A real registry on port 5000 of that address, with a password, a private CA and the image shop/app:1.
set -euo pipefail
key=(-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes)
openssl req -x509 "${key[@]}" -keyout ca.key -out ca.crt -subj /CN=ca
openssl req -x509 "${key[@]}" -keyout tls.key -out tls.crt -subj /CN=registry -CA ca.crt -CAkey ca.key \
  -addext "subjectAltName=IP:$1" -addext basicConstraints=CA:FALSE
# The password is open-sesame.
# shellcheck disable=SC2016 # a hash
echo 'shop:$2b$04$pTCgykiU3N48LZhBTCVqOeHtTc//So7LucDfYdSmvLds5mZ9PhncK' > users
cat > registry.yaml <<END
version: 0.1
storage: {filesystem: {rootdirectory: "$PWD/blobs"}}
auth: {htpasswd: {realm: shop, path: users}}
http: {addr: "$1:5000", tls: {certificate: tls.crt, key: tls.key}}
END
setsid "$REPO/target/registry/usr/bin/docker-registry" serve registry.yaml > registry.out 2>&1 &

call() { curl -fsS --retry 30 --retry-delay 1 --retry-connrefused --cacert ca.crt -u shop:open-sesame "$@"; }
digest() { echo "sha256:$(sha256sum "$1" | cut -c-64)"; }
image=https://$1:5000/v2/shop/app
blob() {
  call -T "$1" "$(call -X POST -o /dev/null -w '%header{location}' "$image/blobs/uploads/")&digest=$(digest "$1")"
  echo "{\"mediaType\": \"application/vnd.oci.image.$2\", \"digest\": \"$(digest "$1")\", \"size\": $(wc -c < "$1")}"
}
mkdir layer
cp -L home/programs/bin/busybox layer/sleep
tar -cf layer.tar -C layer sleep
echo "{\"architecture\": \"amd64\", \"os\": \"linux\", \"rootfs\": {\"type\": \"layers\", \"diff_ids\": [\"$(digest layer.tar)\"]}}" > image.json
call -X PUT -H 'content-type: application/vnd.oci.image.manifest.v1+json' "$image/manifests/1" \
  -d "{\"schemaVersion\": 2, \"config\": $(blob image.json config.v1+json), \"layers\": [$(blob layer.tar layer.v1.tar)]}"
