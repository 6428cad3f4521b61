"""Finding credentials by their shapes. It cannot find them all."""

import re

from tokenloom.core.records import Reject

_SHAPES = re.compile(
    r"""-----BEGIN[A-Z ]{0,20}\ PRIVATE\ KEY
    | \b(?: (?:AKIA|ASIA)[0-9A-Z]{16}\b     # AWS
          | gh[pousr]_[0-9A-Za-z]{36} | github_pat_\w{40} | glpat-[\w-]{20}
          | xox[abprs]-[0-9A-Za-z-]{10}     # Slack
          | AIza[\w-]{35}                   # Google
          | [sr]k_live_[0-9A-Za-z]{16}      # Stripe
          | hf_[A-Za-z]{34} )
    | ://[^\s/:@"']{1,64}:[^\s/:@"'%${<*]{4,64}@
    | (?i:passw(?:or)?d|secret|api_?key|access_?key|auth_?token)\w{0,20}(?:\[\d{0,5}\])?["']?
      (?:\ {0,4}[:=])?\ {0,4}["'](?=[^\s"']{0,200}\d)[^\s"'%${<]{8,200}["']
    """,
    re.VERBOSE,
)


def reject_secrets(text: str) -> str | Reject:
    return Reject("holds a secret") if _SHAPES.search(text) else text
