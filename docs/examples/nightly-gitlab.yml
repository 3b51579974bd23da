# Applies the reviewed plan.json in nightly windows, until it is done. docs/guides/unattended.md says how to set it up.
workflow:
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"

stages: [window, page]

variables:
  KOPS_CLUSTER_NAME: prod.example.com
  KOPS_STATE_STORE: s3://my-kops-state
  # A time of the day on which the job starts, so that one that is started again by day is refused.
  WINDOW_ENDS: today 04:00 UTC

window:
  stage: window
  image: $UPGRADE_IMAGE
  resource_group: nightly-window
  # Longer than the window, so that the tool stops by itself. The token lasts as long, and renews the role.
  # A runner's own limit comes first: GitLab.com's is 3 hours.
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
    - kops-safe-upgrade apply plan.json --until "$(date --date "$WINDOW_ENDS" --iso-8601=seconds)" --output json >result.json || true
    # Pass if it is done, or safe to leave until the next window.
    - jq --exit-status --null-input 'input | .error == null or (.error.exitCode == 5 and .scalingPaused == false)' result.json

# A job of its own also runs when the other's runner or image is lost.
page:
  stage: page
  image: buildpack-deps:curl
  when: on_failure
  script:
    - |
      printf '{"text": "The window of %s needs you. Run kops-safe-upgrade status."}' "$KOPS_CLUSTER_NAME" |
        curl --fail --silent --show-error --retry 3 --header 'Content-Type: application/json' --data @- "$PAGER_WEBHOOK"
