# Applies the reviewed plan.json in nightly windows, until it is done. docs/guides/unattended.md says how to set it up.
workflow:
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"

stages: [window, page]

default:
  image: $UPGRADE_IMAGE

variables:
  KOPS_CLUSTER_NAME: prod.example.com
  KOPS_STATE_STORE: s3://my-kops-state
  KOPS_SAFE_UPGRADE_UNTIL: 04:00 UTC

window:
  stage: window
  resource_group: nightly-window
  # Longer than the window, so that the tool stops by itself. The token lasts as long, and renews the role.
  timeout: 5h
  id_tokens:
    ID_TOKEN:
      aud: sts.amazonaws.com
  variables:
    AWS_REGION: us-east-1
    AWS_ROLE_ARN: $UPGRADE_ROLE_ARN
    AWS_WEB_IDENTITY_TOKEN_FILE: /tmp/web-identity-token
    KOPS_SAFE_UPGRADE_NOTIFY: $CHAT_WEBHOOK
  script:
    - printf %s "$ID_TOKEN" >"$AWS_WEB_IDENTITY_TOKEN_FILE"
    - kops-safe-upgrade apply plan.json --output json >result.json || true
    # Pass if it is done, or safe to leave until the next window.
    - jq --exit-status --null-input 'input | .error == null or (.error.exitCode == 5 and .scalingPaused == false)' result.json

# A job of its own also runs when the other's runner is lost.
page:
  stage: page
  when: on_failure
  script:
    - |
      jq --null-input '{text: "The window of \(env.KOPS_CLUSTER_NAME) needs you. Run kops-safe-upgrade status."}' |
        curl --fail --silent --show-error --retry 3 --header 'Content-Type: application/json' --data @- "$PAGER_WEBHOOK"
