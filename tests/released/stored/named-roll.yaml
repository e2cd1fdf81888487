# Captured from release 0.2.0: a named roll, killed during its command on b, with both of its locks. Never edit this file.
capturedAt: '2026-12-29T22:47:32Z'
objects:
- apiVersion: v1
  kind: Node
  metadata:
    name: a
    uid: 4ef32936-efe1-43a6-93b1-e94824cd1290
    labels: {kubernetes.io/hostname: a, pool: old}
    annotations: {vacate.dev/roll: '{"version":1,"roll":"kernel","run":"8b6aca7c84db","phase":"done","failed":false,"bootId":"e52cd3ac-edf8-4b8f-90d7-d61fcfa90152","finished":"2026-12-29T22:47:31.793724Z","daemonSets":[],"command":"9f00070f44de","missing":[],"cordoned":"2026-12-29T22:47:31.471321Z","drained":"2026-12-29T22:47:31.564216Z","ran":"2026-12-29T22:47:31.643959Z","podsMoved":0}', vacate.dev/roll-run: '{"holder":"roll-kernel","run":"97a77c3fd845","seconds":25.0,"renewals":1}'}
  spec: {}
  status:
    nodeInfo: {bootID: e52cd3ac-edf8-4b8f-90d7-d61fcfa90152}
- apiVersion: v1
  kind: Node
  metadata:
    name: b
    uid: 2e2c2dbc-d621-418e-8f20-77bbca9bf75d
    labels: {kubernetes.io/hostname: b, pool: old}
    annotations: {vacate.dev/held-by: '{"version":1,"wasCordoned":false,"holders":[{"name":"roll-kernel","by":"root","user":"admin","since":"2026-12-29T22:47:31Z"}],"covered":{}}', vacate.dev/roll: '{"version":1,"roll":"kernel","run":"8b6aca7c84db","phase":"running","failed":false,"bootId":"2b121011-41ad-4850-aac0-4f88deca9db5","finished":null,"daemonSets":[],"command":"9f00070f44de","missing":[],"cordoned":"2026-12-29T22:47:31.837255Z","drained":"2026-12-29T22:47:31.954290Z","ran":null,"podsMoved":0}', vacate.dev/working: '{"holder":"roll-kernel","run":"fe269e00710b","seconds":25.0,"renewals":1}'}
  spec:
    unschedulable: true
    taints:
    - {key: vacate.dev/roll, value: todo, effect: PreferNoSchedule}
  status:
    nodeInfo: {bootID: 2b121011-41ad-4850-aac0-4f88deca9db5}
- apiVersion: v1
  kind: Node
  metadata:
    name: c
    uid: 334a7d53-57cf-4a1f-9194-7e71345caef0
    labels: {kubernetes.io/hostname: c, pool: old}
    annotations: {vacate.dev/roll: '{"version":1,"roll":"kernel","run":"8b6aca7c84db","phase":"todo","failed":false,"bootId":"","finished":null,"daemonSets":[],"command":"","missing":[],"cordoned":null,"drained":null,"ran":null,"podsMoved":null}'}
  spec:
    taints:
    - {key: vacate.dev/roll, value: todo, effect: PreferNoSchedule}
  status:
    nodeInfo: {bootID: 73be8f90-3b09-4ccc-8891-a3aa469042ad}
