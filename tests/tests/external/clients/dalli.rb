# Dalli, as Rails uses it: dalli.rb ADDRESS ADDRESS

require 'dalli'
require 'logger'

def expect(expected, found)
  raise "expected #{expected.inspect}, found #{found.inspect}" unless expected == found
end

Dalli.logger = Logger.new($stderr)
one, other = ARGV.map { |address| Dalli::Client.new(address) }

carts = (0...200).to_h { |n| ["cart #{n}", { pears: n }] }
one.multi { carts.each { |key, cart| one.set(key, cart, 600) } }
expect carts, other.get_multi(*carts.keys, 'missing')
one.multi { carts.keys.first(50).each { |key| one.delete(key) } }
expect 150, other.get_multi(*carts.keys).size

token = one.add('lock', 'mine')
expect ['mine', token], other.get_cas('lock')
expect false, other.add('lock', 'yours')
other.cas('lock') { |holder| "#{holder}, then yours" }
expect false, one.set_cas('lock', 'too late', token)
expect [true, 'mine, then yours'], [one.touch('lock', 600), other.gat('lock', 600)]
expect [10, 15, 13], [one.incr('visits', 1, 600, 10), other.incr('visits', 5), one.decr('visits', 2)]
expect %w[first first], [one.fetch('page') { 'first' }, other.fetch('page') { 'second' }]
expect true, one.stats.values.first.key?('curr_items')
one.flush
expect nil, other.get('page')
puts 'ok'
