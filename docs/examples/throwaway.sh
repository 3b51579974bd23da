#!/usr/bin/env bash
# Creates a small kops cluster in your AWS account, upgrades it under load, rolls it back, writes a report, and deletes it.
set -euo pipefail

die() {
	printf '%s\n' "$@" >&2
	exit 2
}

(($# >= 2)) || die "usage: AWS_REGION=REGION ${0##*/} FROM TO [flags for kops create cluster]" "FROM and TO are Kubernetes versions, such as 1.33.4 and 1.34.3."
from=$1 to=$2 region=${AWS_REGION:?name the region, such as us-east-1}
shift 2
for flag; do
	[[ ! $flag =~ ^(-y|--(yes|name|state|dry-run|target|out)(=|$)) ]] || die "The trial cannot take $flag: it must know what has been created, and where."
done
[[ -z ${KOPS_AWS_ROLE_ARN-} ]] || die "Unset KOPS_AWS_ROLE_ARN, and use a profile with that role. Otherwise kops and aws may reach different accounts."
for program in aws kops kubectl kops-safe-upgrade; do
	command -v "$program" >/dev/null || die "$program is not on PATH."
done

id=trial-$(od -An -N5 -tx1 /dev/urandom | tr -d ' ')
zones=${TRIAL_ZONES:-${region}a,${region}b,${region}c} results=$PWD/$id
# Nothing that is meant for another cluster may reach this one's commands.
for variable in "${!KOPS_SAFE_UPGRADE_@}"; do
	[[ $variable == KOPS_SAFE_UPGRADE_BINARIES ]] || unset "$variable"
done
export KOPS_CLUSTER_NAME=${TRIAL_NAME:-$id.k8s.local} KOPS_STATE_STORE=${TRIAL_STATE_STORE:-s3://kops-$id} KUBECONFIG=$results/kubeconfig

# kops deletes by the cluster's name, whichever state store has it.
account=$(aws sts get-caller-identity --query Account --output text)
taken=$(
	aws iam list-roles --query "Roles[?RoleName=='masters.$KOPS_CLUSTER_NAME'].RoleName" --output text &&
		aws ec2 describe-tags --filters "Name=key,Values=kubernetes.io/cluster/$KOPS_CLUSTER_NAME" --query 'Tags[].ResourceId' --output text
)
[[ -z $taken ]] || die "The account $account already has a cluster named $KOPS_CLUSTER_NAME. Choose another TRIAL_NAME."

IFS=, read -ra each_zone <<<"$zones"
cat <<PLAN
This creates the cluster $KOPS_CLUSTER_NAME in the account $account, in $zones, and deletes it again.
AWS bills you for the following while it exists, which may be two hours:
  - ${#each_zone[@]} control-plane and 3 worker instances of the type t3.medium, and one more while a worker is replaced
  - a disk and a public address for each, and two etcd volumes for each control-plane instance
  - one Network Load Balancer, an SQS queue, the files in $KOPS_STATE_STORE, and traffic between zones
PLAN
read -rp "Type yes to go on: " answer || true
[[ ${answer-} == yes ]] || die "Nothing was created."

has_bucket='' has_cluster='' counting=''
clean_up() {
	local code=$?
	# Ctrl-C also ends a tee that reads our output.
	trap '' INT TERM HUP PIPE
	set +e
	[[ $counting ]] && kill "$counting"
	if [[ $has_cluster ]]; then
		((code == 0)) || kops-safe-upgrade diagnose --bundle "$results/evidence.json"
		echo "Deleting $KOPS_CLUSTER_NAME"
		kops delete cluster --name "$KOPS_CLUSTER_NAME" --yes >"$results/delete.log" 2>&1 || {
			echo "THE CLUSTER IS STILL BILLED. See $results/delete.log, and run: kops delete cluster --name $KOPS_CLUSTER_NAME --state $KOPS_STATE_STORE --yes" |
				tee -a "$results/summary.txt"
			exit 1
		}
		aws s3 rm --quiet --recursive "$KOPS_STATE_STORE/.kops-safe-upgrade/$KOPS_CLUSTER_NAME/" || code=1
	fi
	rm -f "$KUBECONFIG"
	if [[ $has_bucket ]] && ! aws s3 rb --force "$KOPS_STATE_STORE" >/dev/null; then
		echo "The bucket $KOPS_STATE_STORE is left: delete it yourself. The results are in $results."
		exit 1
	fi
	echo "Nothing is left that is billed. The results are in $results."
	exit "$code"
}
mkdir "$results"
trap clean_up EXIT

if [[ -z ${TRIAL_STATE_STORE-} ]]; then
	aws s3 mb "$KOPS_STATE_STORE" --region "$region"
	has_bucket=yes
fi
quietly() {
	"$@" >>"$results/create.log" 2>&1 || die "$(grep -i '^error' "$results/create.log")" "$1 $2 has failed. See $results/create.log."
}
echo "Creating $KOPS_CLUSTER_NAME at $from"
# This only writes the spec, and fails if the store has one of that name.
quietly kops create cluster --cloud aws --kubernetes-version "$from" --dns none --zones "$zones" --control-plane-zones "$zones" \
	--control-plane-size t3.medium --node-size t3.medium --node-count 3 "$@"
has_cluster=yes
quietly kops update cluster --yes --admin
echo "Waiting for its nodes"
# A new cluster can validate once, before its kubelets have reported their static pods.
quietly kops validate cluster --wait 20m --count 10

# Each worker has a client, which begins to count once its node can reach the Service.
kubectl apply --filename - <<'MANIFEST'
apiVersion: v1
kind: Service
metadata: {name: shop}
spec: {selector: {app: shop}, ports: [{port: 80, targetPort: 8080}]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: shop}
spec: {maxUnavailable: 1, selector: {matchLabels: {app: shop}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  replicas: 3
  selector: {matchLabels: {app: shop}}
  template:
    metadata: {labels: {app: shop}}
    spec:
      terminationGracePeriodSeconds: 10
      containers:
      - name: server
        image: busybox:1.37
        command: [busybox, httpd, -f, -p, "8080", -h, /etc]
        readinessProbe: {httpGet: {port: 8080, path: /hostname}, periodSeconds: 2}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: client}
spec:
  selector: {matchLabels: {app: client}}
  template:
    metadata: {labels: {app: client}}
    spec:
      containers:
      - name: client
        image: busybox:1.37
        command: [busybox, sh, -c]
        args:
        - |
          call() { busybox timeout 2 busybox wget -q -O /dev/null "http://$SHOP_SERVICE_HOST/hostname" 2>/dev/null; }
          until call; do sleep 1; done
          sent=0 failed=0
          while sleep 0.5; do
            call || let failed++
            let sent++
            echo "$HOSTNAME $sent $failed"
          done
MANIFEST
kubectl rollout status deployment/shop --timeout 10m
kubectl rollout status daemonset/client --timeout 10m

count() { kubectl logs --selector app=client --tail 1 --request-timeout 10s >>"$results/requests.log" 2>/dev/null || true; }
while sleep 5; do count; done &
counting=$!

# try NAME ARGUMENT... runs the tool, and keeps its report whatever comes of it.
try() {
	local name=$1 code=0
	shift
	kops-safe-upgrade "$@" --yes 2>&1 | tee "$results/$name.log" || code=$?
	kops-safe-upgrade report >"$results/$name.md" || true
	count
	awk -v name="$name" -v code="$code" '
		NF == 3 { sent[$1] = $2; failed[$1] = $3 }
		END {
			for (pod in sent) { all += sent[pod]; bad += failed[pod] }
			printf "The %s exited %d. So far %d of %d requests have failed.\n", name, code, bad, all
		}' "$results/requests.log" | tee -a "$results/summary.txt"
	return "$code"
}
try upgrade --to "$to"
# The older API server, which is asked about the cluster's objects, runs only on Linux.
if [[ $(uname) == Linux ]]; then
	try rollback rollback --control-plane
else
	try rollback rollback
fi
kubectl get nodes | tee -a "$results/summary.txt"
