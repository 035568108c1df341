#!/usr/bin/env bash
# What a stand-in server runs in place of systemd: cloud-init or sshd, and the agent's unit once that is enabled.
exec >> /var/log/services.log 2>&1
export PATH=/usr/sbin:/usr/bin:/sbin:/bin

# A `local` machine comes with the agent, and a blank server does not.
umount --lazy /opt/stockman/stockman
find /opt/stockman /var/log/stockman -empty -delete
# sudo finds its libraries only in their usual place.
[[ ! -d /opt/openssh ]] || mount -t overlay -o lowerdir=/opt/openssh/usr:/usr overlay /usr
mount --bind /opt/test/systemctl.sh /usr/bin/systemctl || exec sleep infinity

if [[ -d /opt/cloud-init ]]; then
  export PYTHONPATH=/opt/cloud-init/usr/lib/python3/dist-packages:/opt/cloud-init/libraries
  for stage in "init --local" init "modules --mode config" "modules --mode final"; do
    # shellcheck disable=SC2086 # several words
    python3 -m cloudinit.cmd.main $stage
  done
elif [[ -d /opt/openssh ]]; then
  printf '%s\n' sshd:x:100:65534::/run/sshd:/usr/sbin/nologin ops:x:1000:0::/:/bin/sh >> /etc/passwd
  mkdir /run/sshd
  /usr/sbin/sshd -D -e &
fi

while sleep 0.3; do
  if [[ -e /etc/systemd/system/enabled && ! -e /opt/test/idle ]]; then
    read -ra agent < <(sed -n 's/^ExecStart=//p' /etc/systemd/system/stockman-agent.service)
    "${agent[@]}" >> /var/log/stockman/agent.log 2>&1
  fi
done
