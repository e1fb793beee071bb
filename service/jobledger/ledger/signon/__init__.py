"""OpenID Connect: verifies JWTs and signs people in. It is imported only if `[oidc]` is set."""
