# Applies the reviewed plan.json in nightly windows, until it is done. docs/guides/unattended.md says how to set it up.
name: Nightly window
on:
  schedule:
    - cron: "0 1 * * 1-4"
  workflow_dispatch:

permissions:
  contents: read
  id-token: write

concurrency: nightly-window

env:
  KOPS_CLUSTER_NAME: prod.example.com
  KOPS_STATE_STORE: s3://my-kops-state
  # A time of the day on which the job starts, so that one that is started again by day is refused.
  WINDOW_ENDS: today 04:00 UTC

jobs:
  window:
    runs-on: ubuntu-latest
    container:
      # A private registry needs `credentials` here.
      image: ${{ vars.UPGRADE_IMAGE }}
      # The user that owns the runner's workspace.
      options: --user 1001
    # Longer than the window, so that the tool stops by itself.
    timeout-minutes: 300
    env:
      AWS_REGION: us-east-1
      AWS_ROLE_ARN: ${{ vars.UPGRADE_ROLE_ARN }}
      AWS_WEB_IDENTITY_TOKEN_FILE: /tmp/web-identity-token
    steps:
      - uses: actions/checkout@v4
      - name: Apply the plan
        continue-on-error: true
        env:
          KOPS_SAFE_UPGRADE_NOTIFY: ${{ secrets.CHAT_WEBHOOK }}
        # GitHub's token lasts minutes, and each renewal of the role needs one that is valid.
        run: |
          renew() {
            curl --fail --silent --show-error --header "Authorization: Bearer $ACTIONS_ID_TOKEN_REQUEST_TOKEN" \
              "$ACTIONS_ID_TOKEN_REQUEST_URL&audience=sts.amazonaws.com" | jq --exit-status --null-input --join-output 'input.value' \
              >"$AWS_WEB_IDENTITY_TOKEN_FILE.new" && mv "$AWS_WEB_IDENTITY_TOKEN_FILE.new" "$AWS_WEB_IDENTITY_TOKEN_FILE"
          }
          renew
          while sleep 60 && kill -0 $$; do renew || true; done >/dev/null 2>&1 &
          exec kops-safe-upgrade apply plan.json --until "$(date --date "$WINDOW_ENDS" --iso-8601=seconds)" --output json >result.json
      - name: Pass if it is done, or safe to leave until the next window
        run: jq --exit-status --null-input 'input | .error == null or (.error.exitCode == 5 and .scalingPaused == false)' result.json

  # A job of its own also runs when the other's runner is lost.
  page:
    needs: window
    if: always() && needs.window.result != 'success'
    runs-on: ubuntu-latest
    steps:
      - env:
          PAGER_WEBHOOK: ${{ secrets.PAGER_WEBHOOK }}
        run: |
          jq --null-input '{text: "The window of \(env.KOPS_CLUSTER_NAME) needs you. Run kops-safe-upgrade status."}' |
            curl --fail --silent --show-error --retry 3 --header 'Content-Type: application/json' --data @- "$PAGER_WEBHOOK"
