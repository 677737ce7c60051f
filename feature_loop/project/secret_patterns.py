"""Prints detect-secrets' patterns for the tokens that have a shape of their own, as JSON.

It runs as a program, because importing the library would add 8 MB to a feature's process for as long as that lives.
Its detectors of entropy and of keywords are left out: they take hashes and variable names for secrets.
"""

import json

from detect_secrets.plugins import (
    aws,
    azure_storage_key,
    github_token,
    gitlab_token,
    npm,
    openai,
    pypi_token,
    sendgrid,
    slack,
    square_oauth,
    stripe,
)

_DETECTORS = (
    aws.AWSKeyDetector(),
    azure_storage_key.AzureStorageKeyDetector(),
    github_token.GitHubTokenDetector(),
    gitlab_token.GitLabTokenDetector(),
    npm.NpmDetector(),
    openai.OpenAIDetector(),
    pypi_token.PypiTokenDetector(),
    sendgrid.SendGridDetector(),
    slack.SlackDetector(),
    square_oauth.SquareOAuthDetector(),
    stripe.StripeDetector(),
)

if __name__ == "__main__":
    print(json.dumps([(pattern.pattern, pattern.flags) for detector in _DETECTORS for pattern in detector.denylist]))
