# The files are final, so rpmbuild must not strip, compile or compress them, or change a shebang.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
# The same package wherever it is built.
%global _binary_payload w6.xzdio
%global _binary_filedigest_algorithm 8
%global _buildhost hosttune.invalid
%global use_source_date_epoch_as_buildtime 1
%global clamp_mtime_to_source_date_epoch 1

Name: hosttune
Version: @version@
Release: 1
Summary: @summary@
# rpm insists on this tag, and the project states no licence.
License: NOASSERTION
Group: Applications/System
Packager: @maintainer@
# The bundled libraries are private, and must satisfy no other package.
AutoReqProv: no
Requires: @python@, glibc >= @glibc@, libgcc_s.so.1()(64bit)
Requires(pre,preun,postun,posttrans): coreutils, diffutils, findutils, grep
Suggests: @python@-matplotlib, stress-ng

%description
@description@

%install
cp -a "%{tree}/." "%{buildroot}"

# $1 counts the versions that will be installed. Older rpms tell posttrans no such thing.
%pre
@lifecycle@

if [ "$1" = 1 ]; then
    mkdir -p $HANDOVER/first
else
    before_upgrade
fi

%posttrans
@lifecycle@

# Not in post, after which an upgrade still has the old version's files and runs its preun.
compile_for @python@
if [ -d $HANDOVER/first ]; then
    set_up first
else
    set_up again
fi

%preun
@lifecycle@

[ "$1" != 0 ] || before_removal
remove_bytecode

%postun
@lifecycle@

if [ "$1" = 0 ]; then
    # rpm has no purge, so nothing later would take the links away.
    another_copy_owns_the_units || disable_the_units
    after_removal
fi

%files
%defattr(-, root, root, -)
@files@

%changelog
* @day@ @maintainer@ - @version@-1
- Package of hosttune @version@.
