# A site on port 8080, limited by `millpond-server --proxy traefik`, whose application is on port 3000.
#
#   traefik --entryPoints.web.address=127.0.0.1:8080 --providers.file.filename=traefik-dynamic.yml

http:
  routers:
    site:
      entryPoints: [web]
      rule: PathPrefix(`/`)
      # Authentication that sets X-User and X-Tier goes between these two.
      middlewares: [drop-forged, millpond]
      service: application

  middlewares:
    drop-forged:
      headers:
        customRequestHeaders:
          X-User: ""
          X-Tier: ""
          Forwarded: ""
    millpond:
      forwardAuth:
        address: http://127.0.0.1:8429/
        # With `true`, whoever the entry point trusts could name any method and target.
        trustForwardHeader: false
        maxResponseBodySize: 4096

  services:
    application:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:3000
