# yaml-language-server: $schema=policy.schema.json
#
# A simpler service stands in for one that is shed or fails. It has admission control of its own,
# so the load that was shed cannot flood it.

upstreams:
  search:
    servers: ["http://127.0.0.1:3000"]
    depends_on: [search-index] # `check` warns of a stand-in that shares one of these
  catalog:
    servers: ["http://127.0.0.1:3001"]
    depends_on: [catalog-replica]

routes:
  similar:
    match: { path: "/products/{id}/similar", methods: [GET] }
    upstream: search
    class: auxiliary
    timeout: 800ms # for each call, the stand-in's too
    fallback:
      - upstream: { name: catalog, path: "/same-category/{id}" }
      - static: { body: '{"items":[]}' } # if the stand-in is refused or fails too
