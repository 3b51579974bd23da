# The server has kops-safe-upgrade and jq, and allows custom workflows. Run the upgrade elsewhere with
# --terraform-apply external, and open a pull request with each render.
version: 3
projects:
  - dir: infra
    workflow: kops

workflows:
  kops:
    plan:
      steps:
        - env: {name: KOPS_CLUSTER_NAME, value: prod.example.com}
        - env: {name: KOPS_STATE_STORE, value: "s3://my-kops-state"}
        - init
        - plan
        - show
        - run: |
            status=$(kops-safe-upgrade status --output json) || exit
            case $(echo "$status" | jq -r .state) in
              none | done | aborted) ;;
              *) kops-safe-upgrade check-plan "$SHOWFILE" --terraform-dir . ;;
            esac
