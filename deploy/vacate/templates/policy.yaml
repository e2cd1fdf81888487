{{- $api := "admissionregistration.k8s.io/v1" }}
{{- $policy := .Values.policy | default dict }}
{{- $hasPolicies := .Capabilities.APIVersions.Has (printf "%s/ValidatingAdmissionPolicy" $api) }}
{{- if and $policy.restrictedActions (not (and $policy.enabled $hasPolicies)) }}
{{- fail "policy.restrictedActions: these need policy.enabled and Kubernetes 1.30. For helm template, add --api-versions admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy" }}
{{- end }}
{{- if and $policy.enabled $hasPolicies }}
{{- $controller := printf "system:serviceaccount:%s:%s" .Release.Namespace (include "vacate.name" .) }}
{{- $untrusted := printf "!(request.userInfo.username in %s)" (append ($policy.trustedUsers | default list) $controller | toJson) }}
apiVersion: {{ $api }}
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "vacate.clusterMetadata" . | nindent 2 }}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [vacate.dev]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [maintenances, maintenancerules, maintenancepools]
  matchConditions:
    - {name: untrusted, expression: {{ $untrusted | toJson }}}
  variables:
    # Each of the next four has one entry for the object, and on an update a second for what it was.
    - name: objects
      expression: "oldObject == null ? [dyn(object)] : [dyn(object), dyn(oldObject)]"
    - name: claims
      expression: >-
        variables.objects.map(o, [
          o.spec.?requestor.orValue('').startsWith('rule/') ? string(o.spec.requestor) : '',
          string(o.metadata.?labels[?'vacate.dev/rule'].orValue('')),
          string(o.metadata.?labels[?'vacate.dev/remote-rule'].orValue(''))])
    - name: users
      expression: variables.objects.map(o, string(o.metadata.?annotations[?'vacate.dev/requested-by'].orValue('')))
    - name: work
      expression: variables.objects.map(o, o.spec.?template.orValue(o.spec))
    - name: actions
      expression: >-
        variables.work[0].?steps.orValue([]).map(s, string(s.action))
        + variables.work[0].?steps.orValue([]).map(s, string(s.?until.?action.orValue('')))
        + [string(variables.work[0].?onSuccess.orValue('')), string(object.spec.?gate.orValue(''))]
    # A pause, a release or a new priority runs nothing new. Any edit of a rule may.
    - name: asksForWork
      expression: >-
        oldObject == null
        || (object.kind == 'MaintenanceRule' && object.spec != oldObject.spec)
        || object.spec.?steps != oldObject.spec.?steps
        || object.spec.?onSuccess != oldObject.spec.?onSuccess
        || object.spec.?version != oldObject.spec.?version
        || object.spec.?gate != oldObject.spec.?gate
        || object.metadata.?annotations[?'vacate.dev/retry'] != oldObject.metadata.?annotations[?'vacate.dev/retry']
  validations:
    - message: >-
        only the controller writes in a rule's name. Give a requestor that does not start with rule/, and leave the
        labels vacate.dev/rule and vacate.dev/remote-rule alone. Another cluster's controller belongs in policy.trustedUsers
      reason: Forbidden
      expression: >-
        object.kind != 'Maintenance' || (oldObject != null
          ? variables.claims[0] == variables.claims[1]
          : variables.claims[0][0] == '' && variables.claims[0][2] == ''
            && (variables.claims[0][1] == '' || object.metadata.?labels[?'vacate.dev/repair'].hasValue()))
    - messageExpression: "'vacate.dev/requested-by must be ' + request.userInfo.username + ', and cannot be changed'"
      reason: Forbidden
      expression: >-
        oldObject != null ? variables.users[0] == variables.users[1] : variables.users[0] in ['', request.userInfo.username]
    {{- range $policy.restrictedActions }}
    {{- $name := toString . | toJson }}
    - message: {{ printf "action %v is restricted: it needs the RBAC verb use on actions/%v in the group vacate.dev" . . | toJson }}
      reason: Forbidden
      expression: {{ printf "!(variables.asksForWork && %s in variables.actions) || authorizer.group('vacate.dev').resource('actions').name(%s).check('use').allowed()" $name $name | toJson }}
    {{- end }}
---
apiVersion: {{ $api }}
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "vacate.clusterMetadata" . | nindent 2 }}
spec: {policyName: {{ include "vacate.name" . }}, validationActions: [Deny]}
{{- if .Capabilities.APIVersions.Has (printf "%s/MutatingAdmissionPolicy" $api) }}
---
# The command line writes this annotation itself. This adds it for kubectl and for programs.
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicy
metadata:
  {{- include "vacate.clusterMetadata" . | nindent 2 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [vacate.dev], apiVersions: ["*"], operations: [CREATE], resources: [maintenances]}
  matchConditions:
    - {name: untrusted, expression: {{ $untrusted | toJson }}}
  reinvocationPolicy: Never
  mutations:
    - patchType: ApplyConfiguration
      applyConfiguration:
        expression: "Object{metadata: Object.metadata{annotations: {'vacate.dev/requested-by': request.userInfo.username}}}"
---
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicyBinding
metadata:
  {{- include "vacate.clusterMetadata" . | nindent 2 }}
spec: {policyName: {{ include "vacate.name" . }}}
{{- end }}
{{- end }}
