control_units() {
    deb-systemd-invoke "$@"
}
