# Packs the tree that ./build has staged. The binary is static and stripped already.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
%global _buildhost localhost
%global _build_name_fmt %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm
# Every rpm in use reads xz.
%global _binary_payload w6.xzdio

Name: epyctop
Version: %{version}
Release: 1
Summary: Topology explorer and live monitor for AMD EPYC
License: MIT
AutoReqProv: no

%description
epyctop shows the tree of sockets, CCDs, CCXs, cores and threads with
turbostat's figures, shows where each process's pages lie, and re-pins it.
It also records and replays, checks a host's tuning, plans libvirt guests
and serves metrics for Prometheus.

%install
cp -a %{staged}/. %{buildroot}

%files
/usr/bin/epyctop
/usr/lib/systemd/system/epyctop.service
/usr/lib/systemd/system/epyctop-history.service
/usr/share/bash-completion/completions/epyctop
/usr/share/fish/vendor_completions.d/epyctop.fish
/usr/share/zsh/site-functions/_epyctop
%doc /usr/share/doc/epyctop
%doc /usr/share/man/man1/*
