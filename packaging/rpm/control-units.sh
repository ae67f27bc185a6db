# Like Debian's helper, it starts no unit that a preset or a mask has left off.
control_units() {
    if [ "$1" = start ]; then
        shift
        for unit; do
            ! systemctl --root=/ --quiet is-enabled "$unit" || systemctl start "$unit" || return
        done
    else
        systemctl "$@"
    fi
}
