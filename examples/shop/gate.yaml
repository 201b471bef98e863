approvers:
  owner: {}
roles:
  guest:
    budget: {ttl: 1h, limits: {calls: 50}}
  customer:
    budget:
      ttl: 1h
      limits: {calls: 50}
      daily: {refunded: 500}
  staff:
    budget: {ttl: 1h}
tools:
  search_documents: {risk: read, roles: [guest, customer, staff], untrusted: true}
  list_orders: {risk: read, roles: [customer]}
  issue_refund:
    risk: write
    roles: [customer]
    spend: {refunded: amount}
    log: [order_id]
    approval: {by: [$user]}
  export_customers: {risk: write, roles: [staff], approval: {by: [owner]}}
