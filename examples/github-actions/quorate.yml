# Plans on a pull request, and applies that plan on merge. Copy it to .github/workflows/quorate.yml.
#
# Keep both keys as secrets of environments, never of the repository: a pull request can edit this file.
#   Environment  Protection            Secrets
#   plan         Required reviewers    SSH_KEY
#   production   The branch main only  SSH_KEY, QUORATE_AGE_IDENTITY
# The variables QUORATE_DEB_URL and QUORATE_DEB_SHA256 name your copy of the package that `make dist` builds.
name: quorate

on:
  pull_request:
    branches: [main]
    paths: [cluster.yml]
  push:
    branches: [main]
    paths: [cluster.yml]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  validate:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - &install
        name: Install Quorate
        env:
          URL: ${{ vars.QUORATE_DEB_URL }}
          SHA256: ${{ vars.QUORATE_DEB_SHA256 }}
        run: |
          curl --fail --silent --show-error --location --output "$RUNNER_TEMP/quorate.deb" "$URL"
          echo "$SHA256  $RUNNER_TEMP/quorate.deb" | sha256sum --check
          sudo dpkg --install "$RUNNER_TEMP/quorate.deb"
      - run: quorate validate

  # A login to a host gives full access to it, so this job waits for a reviewer.
  plan:
    needs: validate
    runs-on: ubuntu-latest
    environment: plan
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false
      - *install
      - &login
        name: Write the SSH key
        env:
          SSH_KEY: ${{ secrets.SSH_KEY }}
        run: |
          umask 077
          mkdir -p ~/.ssh
          printf '%s\n' "$SSH_KEY" >~/.ssh/id_ed25519
      - name: Plan
        run: quorate plan --out "$RUNNER_TEMP/plan.json" | sed 's/^/    /' | tee "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        with:
          name: plan
          path: ${{ runner.temp }}/plan.json
          overwrite: true

  apply:
    if: github.event_name == 'push'
    runs-on: ubuntu-latest
    environment: production
    concurrency: quorate-apply
    permissions:
      actions: read
      contents: write
      pull-requests: read
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - *install
      - *login
      - name: Fetch the plan of the pull request that was merged
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          head=$(gh api "repos/$GITHUB_REPOSITORY/commits/$GITHUB_SHA/pulls" --jq '.[0].head.sha // empty')
          run=$(gh run list --workflow quorate.yml --event pull_request --commit "${head:?no pull request}" \
            --status success --limit 1 --json databaseId --jq '.[0].databaseId // empty')
          gh run download "${run:?no plan}" --name plan --dir "$RUNNER_TEMP"
      - name: Apply
        env:
          QUORATE_AGE_IDENTITY: ${{ secrets.QUORATE_AGE_IDENTITY }}
        run: quorate up --plan "$RUNNER_TEMP/plan.json" --lock-timeout 10m --yes
      - name: Commit the sealed file if it has changed
        if: always()
        run: |
          git diff --quiet cluster.sealed.json && exit
          git config user.name 'github-actions[bot]'
          git config user.email 'github-actions[bot]@users.noreply.github.com'
          git commit --message 'Update the sealed file' cluster.sealed.json
          git pull --rebase origin main
          git push origin HEAD:main
