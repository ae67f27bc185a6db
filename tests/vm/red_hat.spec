# Stand-ins for the packages of Fedora or RHEL, since the guest's rpm database is empty.
Name: base
Version: 1
Release: 1
Summary: What hosttune's rpm meets on every host
License: NOASSERTION
BuildArch: noarch
Provides: /bin/sh, glibc = 2.34, libgcc_s.so.1()(64bit), coreutils, diffutils, findutils, grep

%description
Like their systemd, it disables new units, and reloads for any package that has a unit.

%package -n python3.12
Summary: Only the name of the Python that the test copies in

%description -n python3.12
It has no files.

%package -n bystander
Summary: A package with a unit in the usual place

%description -n bystander
It shows that the triggers work.

%install
mkdir -p %{buildroot}/usr/lib/systemd/system %{buildroot}/usr/lib/systemd/system-preset
echo 'disable *' >%{buildroot}/usr/lib/systemd/system-preset/99-default-disable.preset
echo '[Unit]' >%{buildroot}/usr/lib/systemd/system/bystander.target

%transfiletriggerin -- /usr/lib/systemd/system /etc/systemd/system
systemctl daemon-reload

%transfiletriggerun -- /usr/lib/systemd/system /etc/systemd/system
systemctl daemon-reload

%files
/usr/lib/systemd/system-preset/99-default-disable.preset

%files -n python3.12

%files -n bystander
/usr/lib/systemd/system/bystander.target
