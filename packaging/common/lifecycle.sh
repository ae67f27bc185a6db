# What the deb and the rpm do on install, upgrade and removal. Each defines `control_units`.
# The distributions' own snippets for units are not used: they reload systemd whatever is running,
# and a reload can cut a legacy GPU container off from its GPU.
UNITS="hosttune-early.service hosttune.service hosttune.timer hosttune-daemon.service"
UNIT_FOLDER=/usr/lib/systemd/system
# What one script leaves for the next.
HANDOVER=/run/hosttune-package

systemd_runs() {
    [ -d /run/systemd/system ]
}

# `hosttune install` from a venv writes units that outrank the package's. Those are not ours.
another_copy_owns_the_units() {
    grep -s '^ExecStart=' /etc/systemd/system/hosttune.service | grep -qv '=/usr/bin/hosttune '
}

# Prints nothing when a reload is safe.
containers_at_risk() {
    /usr/lib/hosttune/legacy-gpu-containers || echo "unknown (they could not be listed)"
}

# The package manager does not know the bytecode, and would leave every folder that holds some.
remove_bytecode() {
    [ ! -d /usr/lib/hosttune ] || find /usr/lib/hosttune -name __pycache__ -prune -exec rm -r {} +
}

# The units cannot write under /usr, so without bytecode each pass would compile it all anew.
compile_for() (
    [ -d "/usr/lib/hosttune/$1" ] || exit 0
    remove_bytecode
    umask 022
    "/usr/bin/$1" -IS -m compileall -q -j 4 /usr/lib/hosttune/common "/usr/lib/hosttune/$1"
)

before_upgrade() {
    # A second unpack before any set_up must still compare with what systemd has loaded.
    if systemd_runs && [ ! -d $HANDOVER/units ]; then
        mkdir -p $HANDOVER/units
        for unit in $UNITS; do
            [ ! -f "$UNIT_FOLDER/$unit" ] || cp -p "$UNIT_FOLDER/$unit" $HANDOVER/units
        done
    fi
}

# systemd goes by a unit file's time, and every one of them has been replaced. Make the time tell
# the truth, or systemctl asks for a needless reload after an upgrade and none after a downgrade.
date_the_units() {
    for unit in $UNITS; do
        if cmp -s "$HANDOVER/units/$unit" "$UNIT_FOLDER/$unit"; then
            touch -r "$HANDOVER/units/$unit" "$UNIT_FOLDER/$unit"
        else
            touch "$UNIT_FOLDER/$unit"
        fi
    done
}

reload_if_needed_and_safe() {
    # shellcheck disable=SC2086
    systemctl show --property=NeedDaemonReload $UNITS | grep -q =yes || return 0
    at_risk=$(containers_at_risk)
    if [ -z "$at_risk" ]; then
        systemctl daemon-reload || true
    else
        echo "hosttune: systemd was not reloaded, since that can cut these containers off from" \
            "their GPUs: $at_risk. The new version runs under the old unit files until the next" \
            "boot, or until \`systemctl daemon-reload\`." >&2
    fi
}

# A unit that fails is for the journal to explain. It must not leave the install half done.
invoke() {
    control_units "$@" || echo "hosttune: see \`journalctl -u 'hosttune*'\`" >&2
}

# set_up first|again, once the new files are in place and the old ones are gone.
set_up() {
    if another_copy_owns_the_units; then
        echo "hosttune: the units in /etc/systemd/system run another copy, and were left alone." \
            "To switch to this one, run: /usr/bin/hosttune install" >&2
        rm -rf $HANDOVER
        return 0
    fi

    # Only the first install enables, so an operator's disable lasts. --root avoids a reload.
    if [ "$1" = first ] && command -v systemctl >/dev/null; then
        for unit in $UNITS; do
            # It fails for a masked unit.
            systemctl --root=/ --quiet --preset-mode=enable-only preset "$unit" || true
        done
    fi

    if systemd_runs; then
        date_the_units
        reload_if_needed_and_safe
        if [ -d $HANDOVER/units ]; then
            invoke try-restart hosttune-daemon.service
        else
            invoke start hosttune.timer hosttune-daemon.service
        fi
    fi
    rm -rf $HANDOVER

    if [ "$1" = first ] && [ ! -e /etc/hosttune/hosttune.yaml ]; then
        echo "hosttune: nothing is set until /etc/hosttune/hosttune.yaml exists." \
            "\`sudo hosttune edit\` makes a first one."
    fi
}

before_removal() {
    if ! systemd_runs || another_copy_owns_the_units; then
        return 0
    fi
    # shellcheck disable=SC2086
    control_units stop $UNITS || true
    # shellcheck disable=SC2086
    systemctl reset-failed $UNITS 2>/dev/null || true
    rm -rf $HANDOVER
    # Asked now, since afterwards there is no hosttune left to ask.
    if [ -z "$(containers_at_risk)" ]; then
        mkdir -p $HANDOVER/may-reload
    fi
    if [ -e /var/lib/hosttune/ledger.json ]; then
        echo "hosttune: removing it releases no cap, pin or limit. Only \`hosttune revert\` does."
    fi
}

after_removal() {
    # Root may have run hosttune, and written bytecode, in the meantime.
    rm -rf /usr/lib/hosttune
    # Without the reload, systemd keeps stopped units in memory until the next boot.
    if [ -d $HANDOVER/may-reload ] && systemd_runs; then
        systemctl daemon-reload || true
    fi
    rm -rf $HANDOVER
}

disable_the_units() {
    for unit in $UNITS; do
        rm -f /etc/systemd/system/*.wants/"$unit"
    done
}
