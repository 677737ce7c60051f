# All that ralph needs for `sandbox.kind: kubernetes`. The tests run with these rights and no others.
#
#   kubectl --namespace NAMESPACE apply --filename kubernetes-role.yaml
#   kubectl --namespace NAMESPACE create rolebinding ralph --role ralph --user USER
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ralph
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, delete]
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create] # a WebSocket opens with a GET, and from 1.35 on it needs both
  # With `allow_hosts: ["*"]`, leave out the rest.
  - apiGroups: [""]
    resources: [pods/log] # the proxy's refusals, and why a service is not ready
    verbs: [get]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [create]
