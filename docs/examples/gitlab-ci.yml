# The runner has kops, terraform and kops-safe-upgrade, AWS credentials, and a route to the Kubernetes API.
# Start the pipeline by hand, with KOPS_SAFE_UPGRADE_TO set to the version.
workflow:
  rules:
    - if: $KOPS_SAFE_UPGRADE_TO

variables:
  KOPS_CLUSTER_NAME: prod.example.com
  KOPS_STATE_STORE: s3://my-kops-state
  KOPS_SAFE_UPGRADE_TERRAFORM_DIR: infra

control-plane:
  timeout: 3h
  script:
    # Exit 5 is the stop that we asked for.
    - kops-safe-upgrade --yes --stop-after settle-addons || test $? -eq 5

workers:
  needs: [control-plane]
  when: manual
  timeout: 24h
  retry:
    max: 2
    when: runner_system_failure
  script:
    - kops-safe-upgrade resume --yes
  artifacts:
    # The rendered files, to be committed.
    paths: [infra/kubernetes.tf, infra/data/]
