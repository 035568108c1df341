#!/bin/sh
# A simulated apt-get, dpkg-deb and dpkg, whichever name links to it. Only its second mirror works.
# A simulated package is a tar that holds one program, and is named PACKAGE_VERSION.
case "${0##*/} $*" in
"apt-get indextargets"*)
  printf 'http://%s/\n' working.test/other a.test/debian-security broken.test/debian
  ;;
"apt-get "*" update "*)
  sources=${2%/*}/sources.list
  cut -d' ' -f5 "$sources" >>"${2%/*}/tried"
  grep -q working.test "$sources" || { echo "E: no index" >&2 && exit 100; }
  ;;
"apt-get "*" download etcd-server")
  echo simulated >etcd && chmod +x etcd && tar -cf etcd-server_5 etcd && rm etcd
  ;;
"apt-get "*)
  printf 'W: a warning\nE: Unable to locate package\n' >&2 && exit 100
  ;;
"dpkg-deb --show "*) echo "${2##*/}" | tr _ '\t' ;;
"dpkg-deb --fsys-tarfile "*) cat "$2" ;;
"dpkg --compare-versions "*) [ "$3" = ge ] && [ "$2" -ge "$4" ] ;;
esac
