#!/usr/bin/bash
# An admission webhook made of the machine's own openssl. It refuses whatever it is asked.
export LC_ALL=C
coproc /usr/bin/openssl s_server -quiet -accept 8443 -key /tls/tls.key -cert /tls/tls.crt
while read -r -u "${COPROC[0]}" line; do
  [[ $line =~ \"request\":\{\"uid\":(\"[^\"]+\") ]] || continue
  review='{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response":
    {"uid": '${BASH_REMATCH[1]}', "allowed": false, "status": {"message": "no quotas here"}}}'
  printf 'HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %s\r\n\r\n%s' \
    "${#review}" "$review" >&"${COPROC[1]}"
  echo reviewed
done
