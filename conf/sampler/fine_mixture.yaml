# Many small components, left near where k-means puts them: it fits as quickly as `mixture`.
defaults:
  - mixture

components: 150
iterations: 2
