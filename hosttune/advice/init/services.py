"""Tells the services that the owner of a host runs from those that came with its distribution."""

import re

from hosttune.advice.init.roles import role_of_unit
from hosttune.machine.unit_sources import COMMAND_PREFIXES, UnitSources, in_force, start_commands

_PACKAGED_UNITS = ("/usr/lib/", "/lib/")
_OWNERS_PROGRAMS = ("/opt/", "/srv/", "/home/", "/usr/local/")
# These are no workloads, wherever their files lie. A pin on Docker would not reach its containers.
_SYSTEM_SERVICES = re.compile(
    r"(systemd|dbus|user|(serial-|container-)?getty|sshd?|crond?|hosttune|containerd|docker|podman"
    r"|snap\.docker|libvirtd|nvidia)\b"
)
# A package looks the same whether the installer or the owner chose it, so servers go by name.
_PACKAGED_SERVERS = re.compile(
    r"(nginx|apache2|httpd|caddy|haproxy|traefik|varnish|tomcat|php[\d.]*-fpm|gunicorn|uwsgi"
    r"|postgresql|pgbouncer|mysqld?|mariadb|mongod|redis|valkey|memcached|clickhouse|influxdb"
    r"|elasticsearch|opensearch|rabbitmq|kafka|mosquitto|minio|grafana|prometheus(?!-)"
    r"|jenkins|gitea|forgejo|gitlab|jellyfin|plexmediaserver|smbd?)\d*\b"
)


def is_owners_service(name: str, sources: UnitSources) -> bool:
    if not name.endswith(".service") or _SYSTEM_SERVICES.match(name):
        return False
    unit_file = sources.fragment(name) or ""
    if not unit_file.startswith(_PACKAGED_UNITS):
        return True
    if _PACKAGED_SERVERS.match(name) or role_of_unit(name):
        return True
    commands = start_commands(in_force(sources.directives(name)))
    programs = (words[0].lstrip(COMMAND_PREFIXES) for words in commands if words)
    return any(program.startswith(_OWNERS_PROGRAMS) for program in programs)
