#!/bin/sh
# A simulated apt-get, dpkg-deb and dpkg, whichever name links to it. Only its second mirror works.
# A simulated package is a copy of the package.deb beside those links, and is named PACKAGE_VERSION.
case "${0##*/} $*" in
"apt-get indextargets"*)
  printf 'http://%s/\n' working.test/other a.test/debian-security broken.test/debian
  ;;
"apt-get "*" update "*)
  sources=${2%/*}/sources.list
  cut -d' ' -f6 "$sources" | uniq >>"${2%/*}/tried"
  grep -q working.test "$sources" || { echo "E: no index" >&2 && exit 100; }
  ;;
"apt-get "*" download etcd-server/forky")
  cp "${0%/*}/package.deb" etcd-server_5
  ;;
"apt-get "*)
  printf 'W: a warning\nE: Unable to locate package\n' >&2 && exit 100
  ;;
"dpkg-deb --show "*) echo "${2##*/}" | tr _ '\t' ;;
"dpkg --compare-versions "*) test "$2" "-$3" "$4" ;;
esac
