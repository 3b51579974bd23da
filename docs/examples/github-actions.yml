# The runner has kops, terraform and kops-safe-upgrade, AWS credentials, and a route to the Kubernetes API.
name: Upgrade Kubernetes
on:
  workflow_dispatch:
    inputs:
      version:
        description: The Kubernetes version, such as 1.31.9
        required: true

permissions:
  contents: read

env:
  KOPS_CLUSTER_NAME: prod.example.com
  KOPS_STATE_STORE: s3://my-kops-state
  KOPS_SAFE_UPGRADE_TERRAFORM_DIR: infra
  KOPS_SAFE_UPGRADE_TO: ${{ inputs.version }}

jobs:
  control-plane:
    runs-on: self-hosted
    steps:
      - uses: actions/checkout@v4
      - name: Upgrade the control plane
        # Exit 5 is the stop that we asked for.
        run: kops-safe-upgrade --yes --stop-after settle-addons || test $? -eq 5

  workers:
    needs: control-plane
    runs-on: self-hosted
    # Give this environment required reviewers. If the job fails or is cancelled, run it again.
    environment: production
    timeout-minutes: 1440
    steps:
      - uses: actions/checkout@v4
      - name: Upgrade the workers
        run: exec kops-safe-upgrade resume --yes
      - name: Keep the rendered files, to be committed
        uses: actions/upload-artifact@v4
        with:
          name: rendered
          path: |
            infra/kubernetes.tf
            infra/data/
