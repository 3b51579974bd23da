#!/usr/bin/env bash
# Installs the programs that the lab runs, at pinned versions, into a cache
# outside the checkout. Each gets a prefix of its own: <cache>/<name>-<version>.
set -euo pipefail

cache=${LAB_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/kops-safe-upgrade}
kops_url=${LAB_KOPS_URL-https://artifacts.k8s.io/binaries/kops}
karpenter=github.com/aws/karpenter-provider-aws

# e2e/lab/tools.go looks for the same prefixes.
base=(moto-5.1.22 etcd-3.4.16 kubectl-1.32.3)
terraform=(terraform-1.15.5 terraform-provider-aws-5.100.0)
demo=("${base[@]}" "${terraform[@]}" kubernetes-1.32.3 kubernetes-1.33.4 kops-1.37.0)
lab=("${demo[@]}" jq-1.8.1 terraform-provider-aws-6.46.0 opentofu-1.11.5 awscli-2.36.47 prometheus-2.34.0 kubernetes-1.29.4 kubernetes-1.30.3 kubernetes-1.31.4 kubernetes-1.34.3)
# What real nodes run. The Debian packages are unpacked into the cache, and not installed.
on_nodes=(node-1 etcd-3.5.35 etcd-3.6.16 karpenter-1.15.1)
real=("${base[@]}" kubernetes-1.33.4 kubernetes-1.34.3 kops-1.37.0 awscli-2.36.47 "${on_nodes[@]}")
node_packages=(containerd runc containernetworking-plugins iptables iproute2 busybox-static dash mount util-linux procps)
# Where these must be compiled, not every module proxy has them. The scenarios that need one are skipped without it.
older=(kops-1.32.0 kops-1.36.2)
lint=(golangci-lint-2.15.0 actionlint-1.7.12 goreleaser-2.11.2)
all="${lab[*]} ${on_nodes[*]} ${older[*]} ${lint[*]}"

here=$(cd "$(dirname "$0")" && pwd)
export GOTOOLCHAIN=go$(awk '$1 == "go" { print $2 }' "$here/../go.mod") CGO_ENABLED=0

usage() {
	cat <<USAGE
usage: ${0##*/} [lab | demo | real | older | lint | TOOL]...

  lab    all that the lab needs (the default)
  demo   enough for a terraform upgrade from 1.32 to 1.33
  real   all that real nodes need, on Debian or Ubuntu
  older  earlier releases of kops, for the scenarios that change from one to another
  lint   golangci-lint, actionlint and GoReleaser
  TOOL   one of: $all

Tools go to $cache; set LAB_CACHE to change that.
kops is downloaded from LAB_KOPS_URL, by default its project's site, and compiled if that fails.
Set LAB_KOPS_URL to a mirror of that site, or to nothing to compile without trying.
USAGE
}

die() {
	printf '%s\n' "$@" >&2
	exit 1
}

# conda_create PREFIX PACKAGE...
conda_create() {
	local prefix=$1 conda
	shift
	conda=$(command -v micromamba || command -v mamba || command -v conda) ||
		die "micromamba, mamba or conda is needed to install $1, and none is on PATH." \
			"micromamba is one small file and needs no root: 'brew install micromamba', or see" \
			"https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"
	rm -rf "$prefix" # whatever an interrupted run left
	"$conda" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2
}

# go_install PREFIX PACKAGE...
go_install() {
	local prefix=$1
	shift
	echo "    compiling; the first build takes several minutes" >&2
	# A line for every hundredth package shows that the build is alive.
	GOBIN=$prefix/bin go install -v "$@" 2>&1 | {
		local line count=0
		while IFS= read -r line; do
			case $line in
			"go: downloading "*) ;;
			*" "*) echo "$line" ;;
			*) ((++count % 100)) || echo "    $count packages compiled" ;;
			esac
		done
	} >&2
}

# build_trimmed_kops PREFIX VERSION PACKAGE... builds from a copy of kops's module.
# Spotinst and "toolbox instance-selector" are left out, and Linode's client is a later one: the lab uses none of
# them, and not every module proxy has the libraries that kops names for them.
build_trimmed_kops() (
	local source=$1/source
	rm -rf "$source" && mkdir -p "$source" && cd "$source"
	go mod download "k8s.io/kops@v$2"
	cp -R "$(go env GOMODCACHE)/k8s.io/kops@v$2/." . && chmod -R u+w .
	rm -r pkg/resources/spotinst upup/pkg/fi/cloudup/spotinsttasks
	cp -R "$here/testdata/trimmed-kops/." .
	go mod edit -droprequire github.com/spotinst/spotinst-sdk-go -droprequire github.com/aws/amazon-ec2-instance-selector/v3 \
		-droprequire github.com/evertras/bubble-table -require github.com/linode/linodego/v2@v2.11.0
	go_install "$1" -mod=mod "${@:3}"
	cd / && rm -rf "$source"
)

# build_module PREFIX NAME PACKAGE MODULE@VERSION... builds one program. "go install" refuses a module with replace lines.
build_module() (
	local source=$1/source modules=("${@:4}")
	rm -rf "$1" && mkdir -p "$source" && cd "$source"
	go mod init scratch 2>/dev/null
	go mod edit "${modules[@]/#/-require=}"
	go_install "$source" -mod=mod -ldflags '-s -w' "$3"
	mkdir "$1/bin" && mv bin/* "$1/bin/$2"
	cd / && rm -rf "$source"
)

# unpack_packages PREFIX PACKAGE... makes PREFIX/root of Debian packages and the libraries that they need.
unpack_packages() (
	local prefix=$1 package
	shift
	command -v apt-get >/dev/null || die "Real nodes are made of Debian's packages, and this machine has no apt-get."
	rm -rf "$prefix" && mkdir -p "$prefix"/{lists/partial,archives/partial,root/usr/{bin,sbin,lib,lib64}}
	# Packages name both /bin and /usr/bin.
	(cd "$prefix/root" && ln -s usr/{bin,sbin,lib,lib64} .)
	# With lists of its own and no record of what is installed, apt takes every dependency and changes nothing here.
	local apt=(apt-get -qq -o "Dir::State::lists=$prefix/lists" -o "Dir::Cache=$prefix" -o Dir::State::status=/dev/null -o APT::Sandbox::User=root)
	"${apt[@]}" update
	"${apt[@]}" install --download-only --no-install-recommends "$@"
	for package in "$prefix"/archives/*.deb; do
		dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink --exclude ./usr/share -C "$prefix/root"
	done
	rm -rf "$prefix"/{lists,archives,*.bin}
)

# macOS has only shasum.
sha256() {
	if command -v sha256sum >/dev/null; then sha256sum; else shasum -a 256; fi
}

# fetch PATH FILE downloads one file of a kops release, and fails if it cannot. A wrong sum ends the script.
fetch() {
	local url=${kops_url%/}/$1 want got
	local curl=(curl --fail --silent --show-error --location --proto-redir '=https' --connect-timeout 10 --speed-limit 1000 --speed-time 30)
	[[ -n $kops_url ]] &&
		"${curl[@]}" --max-filesize 1024 --output "$2.sha256" "$url.sha256" &&
		"${curl[@]}" --max-filesize 1073741824 --output "$2" "$url" || return
	# A proxy that blocks the site may answer with a page of its own.
	want=$(grep -Eo -m 1 '^[0-9a-f]{64}' "$2.sha256") || return
	got=$(sha256 <"$2")
	[[ ${got%% *} == "$want" ]] && return
	rm -f "$2"
	die "$1 has the SHA-256 sum ${got%% *}, but its release says $want. It was not installed." \
		"Try again, or set LAB_KOPS_URL to nothing to compile kops."
}

# fetch_channels VERSION FILE. Releases have it for Linux only, and from 1.36 only inside its image.
fetch_channels() {
	local minor=${1#*.} image=$2-image layer member
	[[ $os == linux ]] || return
	if ((${minor%%.*} < 36)); then
		fetch "$1/linux/$arch/channels" "$2"
		return
	fi
	fetch "$1/images/kops-channels-$arch.tar.gz" "$image.tar.gz" && mkdir "$image" && tar -xzf "$image.tar.gz" -C "$image" || return
	for layer in "$image"/*.tar.gz; do
		if member=$(tar -tzf "$layer" 2>/dev/null | grep -E '^/?ko-app/channels$'); then
			tar -xzOf "$layer" "$member" >"$2" 2>/dev/null
			return
		fi
	done
	return 1
}

# install_kops PREFIX VERSION installs kops and channels, its addon applier. It compiles whichever cannot be downloaded.
install_kops() {
	local downloads=$1/downloads os arch missing=()
	os=$(go env GOHOSTOS) arch=$(go env GOHOSTARCH)
	rm -rf "$1" && mkdir -p "$downloads" "$1/bin"
	if fetch "$2/$os/$arch/kops" "$downloads/kops"; then
		install "$downloads/kops" "$1/bin"
	else
		missing+=(k8s.io/kops/cmd/kops)
	fi
	if fetch_channels "$2" "$downloads/channels"; then
		install "$downloads/channels" "$1/bin"
	else
		missing+=(k8s.io/kops/channels/cmd/channels)
	fi
	rm -rf "$downloads"
	((${#missing[@]})) || return 0
	echo "    not downloaded: ${missing[*]##*/}" >&2
	if [[ " ${older[*]} " == *" kops-$2 "* ]]; then
		go_install "$1" "${missing[@]/%/@v$2}"
	else
		build_trimmed_kops "$1" "$2" "${missing[@]}"
	fi
}

# install_etcd PREFIX VERSION. conda-forge has nothing later than 3.4.
install_etcd() {
	if [[ $2 == 3.4.* ]]; then
		conda_create "$1" "etcd=$2"
	else
		build_module "$1" etcd go.etcd.io/etcd/server/v3 "go.etcd.io/etcd/server/v3@v$2"
	fi
}

# install_tool NAME-VERSION
install_tool() {
	local name=${1%-*} version=${1##*-} prefix=$cache/$1 started=$SECONDS
	# Conda prefixes cannot be moved into place, so a marker says that one is whole.
	[[ -e $prefix/.installed ]] && return
	echo "==> Installing $name $version" >&2
	case $name in
	kops) install_kops "$prefix" "$version" ;;
	# It must be built by a Go as new as ours.
	golangci-lint) go_install "$prefix" "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$version" ;;
	node) unpack_packages "$prefix" "${node_packages[@]}" ;;
	# Not every module proxy has the patch of its core that the provider names.
	karpenter) build_module "$prefix" karpenter "$karpenter/cmd/controller" "$karpenter@v$version" sigs.k8s.io/karpenter@v1.15.2 ;;
	etcd) install_etcd "$prefix" "$version" ;;
	moto) conda_create "$prefix" "moto=$version" python=3.12 flask flask-cors ;;
	kubectl) conda_create "$prefix" "kubernetes-client=$version" ;;
	kubernetes) conda_create "$prefix" "kubernetes-server=$version" ;;
	*) conda_create "$prefix" "$name=$version" ;;
	esac
	touch "$prefix/.installed"
	echo "    done in $((SECONDS - started)) s" >&2
}

wanted=()
for argument in "${@:-lab}"; do
	case $argument in
	lab) wanted+=("${lab[@]}") ;;
	demo) wanted+=("${demo[@]}") ;;
	real) wanted+=("${real[@]}") ;;
	older) wanted+=("${older[@]}") ;;
	lint) wanted+=("${lint[@]}") ;;
	-h | --help) usage && exit ;;
	*)
		[[ " $all " == *" $argument "* ]] || die "unknown tool: $argument" "$(usage)"
		wanted+=("$argument")
		;;
	esac
done

command -v go >/dev/null || die "Go is needed, and is not on PATH: see https://go.dev/doc/install"
mkdir -p "$cache"
cache=$(cd "$cache" && pwd) # GOBIN must be absolute
for tool in "${wanted[@]}"; do
	install_tool "$tool"
done
