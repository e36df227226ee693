# The "You may also like" box of the shop.
system: |
  You are a shop assistant.
  {% block advice %}Recommend what the customer will buy next.{% endblock %}
user: |
  Bought: {{ history | map(attribute="title") | join(", ") }}
  On offer: {{ candidates | map(attribute="title") | join(", ") }}
  Name the best product on offer. Give its name only.
