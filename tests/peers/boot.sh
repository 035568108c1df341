#!/usr/bin/env bash
# boot.sh NAME ADDRESS < USER_DATA
# Stands in for a cloud's server: a blank machine in namespaces, on which cloud-init runs that user data.
set -euo pipefail
name=$1 address=$2 home=$STOCKMAN_HOME
machine=$home/local/machines/$name-0
root=$machine/root

mkdir -p "$root"/{etc/cloud,opt/test,var/log,var/lib/cloud/seed/nocloud}
cat > "$root/var/lib/cloud/seed/nocloud/user-data"
echo "instance-id: $name" > "$root/var/lib/cloud/seed/nocloud/meta-data"
cp -r "$PEERS/cloud-init" "$root/opt/cloud-init"
cat > "$root/etc/cloud/cloud.cfg" <<END
datasource_list: [NoCloud]
network: {config: disabled}
cloud_init_modules: [write-files]
cloud_config_modules: [runcmd]
cloud_final_modules: [scripts-user]
system_info: {distro: debian}
END
# There is no systemd here. The machine's process 1 starts the agent instead, once its program is there.
printf '#!/bin/sh\necho "$@" >> /var/log/systemctl\n' > "$root/opt/test/systemctl"
chmod +x "$root/opt/test/systemctl"

# Its record names no Site and another store, so the manager takes no notice of it.
cat > "$machine/instance.json" <<END
{"site": "", "subnet": "10.184.0.0/22", "machineType": {"name": "server", "cpus": 2, "memoryMiB": 4096},
 "instance": {"providerId": "server:///$name-0", "address": "$address", "created": "2020-01-01T00:00:00Z", "power": "stopped",
  "owner": {"store": {"id": "none", "epoch": 1}, "cluster": "", "machine": {"namespace": "", "name": "$name", "uid": "$(cat /proc/sys/kernel/random/uuid)"}}}}
END
id=$(grep -Po '"id": *"\K\w+' "$home/home.json")
stockman local-helper <<END
{"helper": "Boot", "machine": "$machine", "host": {"id": "$id", "dir": "$home/local", "range": "10.184.0.0/20",
 "binary": "$(command -v stockman)", "preloaded": "/nonexistent", "programs": "$home/programs/bin"}}
END

# shellcheck disable=SC2016 # expanded inside
nsenter --all --target "$(pgrep -f "^stockman local-helper init .*/$name-0$")" \
  env -i PATH=/opt/test:/usr/sbin:/usr/bin:/sbin:/bin \
  PYTHONPATH=/opt/cloud-init/usr/lib/python3/dist-packages:/opt/cloud-init/libraries bash -ec '
    umount --lazy /opt/stockman/stockman
    rm -r /opt/stockman
    for stage in "init --local" init "modules --mode config" "modules --mode final"; do
      python3 -m cloudinit.cmd.main $stage
    done
    cat /var/log/systemctl'
