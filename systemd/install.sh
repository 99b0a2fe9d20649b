#!/bin/sh
# Sets up the account, folders, settings and units for the program in /opt/aiace-node.
# Run it again after an upgrade: settings and data are kept. With an argument, it installs below
# that folder instead of /.
set -eu
umask 022
root=${1:-}
here=$(dirname "$0")
settings=$root/etc/aiace-node
program=$root/opt/aiace-node/bin/aiace-node

[ "$(id -u)" = 0 ] || { echo "Run this as root." >&2; exit 1; }
[ -x "$program" ] || { echo "Install $program first; see docs/administration.md." >&2; exit 1; }

install -D -m 644 "$here/sysusers.conf" "$root/etc/sysusers.d/aiace-node.conf"
install -D -m 644 "$here/tmpfiles.conf" "$root/etc/tmpfiles.d/aiace-node.conf"
systemd-sysusers ${root:+"--root=$root"} aiace-node.conf
systemd-tmpfiles ${root:+"--root=$root"} --create aiace-node.conf

for unit in aiace-node.service aiace-node-worker@.service; do
    install -D -m 644 "$here/$unit" "$root/etc/systemd/system/$unit"
    install -D -m 644 "$here/service.conf" "$root/etc/systemd/system/$unit.d/10-service.conf"
done
install -D -m 755 "$here/aiace-node" "$root/usr/local/bin/aiace-node"

if [ ! -e "$settings/aiace-node.toml" ]; then
    "$program" init "$settings" >/dev/null
    rmdir "$settings/models"
    sed -i -e 's|^data_dir = "data"|data_dir = "/var/lib/aiace-node/data"|' \
        -e 's|^models_dir = "models"|models_dir = "/var/lib/aiace-node/models"|' \
        -e 's|^# folder = "\([a-z]*box\)"|# folder = "/srv/aiace-node/\1"|' \
        "$settings/aiace-node.toml"
fi
[ -n "$root" ] || systemctl daemon-reload

echo "Enter your scanner and planning system in $settings/aiace-node.toml, then:"
echo "  sudo aiace-node check"
echo "  sudo systemctl enable --now aiace-node"
