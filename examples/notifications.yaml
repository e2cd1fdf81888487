# Chart values that post each Maintenance's failure or success to a chat channel. First store the webhook's URL:
#   kubectl -n vacate-system create secret generic chat --from-file=url=./webhook-url
config:
  notifications:
  - {urlFile: /etc/chat/url, events: [Failed, Succeeded]} # for Microsoft Teams, add format: Teams
  historyFor: 90d
extraVolumes:
- {name: chat, secret: {secretName: chat}}
extraVolumeMounts:
- {name: chat, mountPath: /etc/chat, readOnly: true}
