"""The web pages that show a campaign to the people who pay for it."""
