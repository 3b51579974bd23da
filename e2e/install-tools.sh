#!/usr/bin/env bash
# Installs the programs that the lab runs, at pinned versions, into a cache
# outside the checkout. Each gets a prefix of its own: <cache>/<name>-<version>.
set -euo pipefail

cache=${LAB_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/kops-safe-upgrade}

# e2e/lab/tools.go looks for the same prefixes.
base=(moto-5.1.22 etcd-3.4.16 kubectl-1.32.3)
terraform=(terraform-1.15.5 terraform-provider-aws-5.100.0)
demo=("${base[@]}" "${terraform[@]}" kubernetes-1.32.3 kubernetes-1.33.4 kops-1.37.0)
lab=("${demo[@]}" opentofu-1.11.5 awscli-2.36.47 prometheus-2.34.0 kubernetes-1.29.4 kubernetes-1.30.3 kubernetes-1.31.4 kubernetes-1.34.3)
# Not every module proxy has these. The scenarios that need one are skipped without it.
older=(kops-1.32.0 kops-1.36.2)
lint=(golangci-lint-2.15.0 actionlint-1.7.12 goreleaser-2.11.2)
all="${lab[*]} ${older[*]} ${lint[*]}"

here=$(cd "$(dirname "$0")" && pwd)
export GOTOOLCHAIN=go$(awk '$1 == "go" { print $2 }' "$here/../go.mod") CGO_ENABLED=0

usage() {
	cat <<USAGE
usage: ${0##*/} [lab | demo | older | lint | TOOL]...

  lab    all that the lab needs (the default)
  demo   enough for a terraform upgrade from 1.32 to 1.33
  older  earlier releases of kops, for the scenarios that change from one to another
  lint   golangci-lint, actionlint and GoReleaser
  TOOL   one of: $all

Tools go to $cache; set LAB_CACHE to change that.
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

# build_trimmed_kops PREFIX VERSION builds kops and channels, its addon applier, from a copy of their module.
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
	go_install "$1" -mod=mod ./cmd/kops ./channels/cmd/channels
	cd / && rm -rf "$source"
)

# install_tool NAME-VERSION
install_tool() {
	local name=${1%-*} version=${1##*-} prefix=$cache/$1 started=$SECONDS
	# Conda prefixes cannot be moved into place, so a marker says that one is whole.
	[[ -e $prefix/.installed ]] && return
	echo "==> Installing $name $version" >&2
	case $name in
	kops)
		if [[ " ${older[*]} " == *" $1 "* ]]; then
			go_install "$prefix" "k8s.io/kops/"{cmd/kops,channels/cmd/channels}"@v$version"
		else
			build_trimmed_kops "$prefix" "$version"
		fi
		;;
	# It must be built by a Go as new as ours.
	golangci-lint) go_install "$prefix" "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$version" ;;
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
