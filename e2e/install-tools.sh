#!/usr/bin/env bash
# Installs the programs that the lab runs, at pinned versions, into a cache
# outside the checkout. Each gets a prefix of its own: <cache>/<name>-<version>.
set -euo pipefail

cache=${LAB_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/kops-safe-upgrade}

# e2e/lab/tools.go looks for the same prefixes.
base=(moto-5.1.22 etcd-3.4.16 kubectl-1.32.3)
terraform=(terraform-1.15.5 terraform-provider-aws-5.100.0)
demo=("${base[@]}" "${terraform[@]}" kubernetes-1.30.3 kubernetes-1.31.4 kops-1.32.0)
lab=("${demo[@]}" opentofu-1.11.5 kubernetes-1.29.4 kubernetes-1.32.3 kubernetes-1.33.4 kubernetes-1.34.3 kops-1.36.2)
lint=(golangci-lint-2.12.2 actionlint-1.7.12 goreleaser-2.11.2)

usage() {
	cat <<USAGE
usage: ${0##*/} [lab | demo | lint | TOOL]...

  lab    all that the lab needs (the default)
  demo   enough for a terraform upgrade from 1.30 to 1.31 with kops 1.32.0
  lint   golangci-lint, actionlint and GoReleaser
  TOOL   one of: ${lab[*]} ${lint[*]}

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

# build_kops PREFIX VERSION builds kops and channels, its addon applier.
build_kops() {
	command -v go >/dev/null || die "Go is needed to build kops, and is not on PATH: see https://go.dev/doc/install"
	echo "    compiling; the first build takes several minutes" >&2
	# A line for every hundredth package shows that the build is alive.
	CGO_ENABLED=0 GOBIN=$1/bin go install -v "k8s.io/kops/"{cmd/kops,channels/cmd/channels}"@v$2" 2>&1 | {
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

# install_tool NAME-VERSION
install_tool() {
	local name=${1%-*} version=${1##*-} prefix=$cache/$1 started=$SECONDS
	# Conda prefixes cannot be moved into place, so a marker says that one is whole.
	[[ -e $prefix/.installed ]] && return
	echo "==> Installing $name $version" >&2
	case $name in
	kops) build_kops "$prefix" "$version" ;;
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
	lint) wanted+=("${lint[@]}") ;;
	-h | --help) usage && exit ;;
	*)
		[[ " ${lab[*]} ${lint[*]} " == *" $argument "* ]] || die "unknown tool: $argument" "$(usage)"
		wanted+=("$argument")
		;;
	esac
done

mkdir -p "$cache"
cache=$(cd "$cache" && pwd) # GOBIN must be absolute
for tool in "${wanted[@]}"; do
	install_tool "$tool"
done
