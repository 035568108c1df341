# Argo CD's health checks for Stockman's kinds. Merge this into the ConfigMap argocd-cm:
#
#   kubectl -n argocd patch configmap argocd-cm --patch-file health.yaml
#
# That replaces the key, so add these entries by hand if you have one already. Wildcards work only under it.
data:
  resource.customizations: |
    "stockman.dev/*": &kstatus
      health.lua: |
        local status = obj.status or {}
        local conditions = {}
        for _, condition in ipairs(status.conditions or {}) do
          conditions[condition.type] = condition
        end
        local function is(type, value)
          return conditions[type] ~= nil and conditions[type].status == value
        end
        local function because(health, type)
          return {status = health, message = conditions[type].message}
        end

        if status.observedGeneration ~= nil and status.observedGeneration ~= obj.metadata.generation then
          return {status = "Progressing", message = "waiting for the manager"}
        elseif is("Stalled", "True") then
          return because("Degraded", "Stalled")
        elseif is("Reconciling", "True") then
          return because("Progressing", "Reconciling")
        elseif is("Ready", "False") then
          -- It is paused or hibernated, or waits for its window or for something that its user installs.
          return because("Suspended", "Ready")
        elseif is("TemplateApplied", "False") then
          return because("Suspended", "TemplateApplied")
        end
        return {status = "Healthy"}
    "machine.openshift.io/*": *kstatus
    "autoscaling.openshift.io/MachineAutoscaler": *kstatus
