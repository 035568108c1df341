#!/bin/sh
# Stands in for systemctl, for the three things that Stockman asks of it.
case "$*" in
  "enable --now --no-block stockman-agent.service") touch /etc/systemd/system/enabled ;;
  "disable stockman-agent.service") rm -f /etc/systemd/system/enabled ;;
  "--no-block reboot") touch /opt/test/reboot ;;
  *) echo "systemctl: unexpected: $*" >&2; exit 1 ;;
esac
