package topics

import (
	"testing"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/kit"
)

func TestARecordSaysWhenItWasAppended(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		topic, then := kit.Must(b.DeclareTopic("t", millrace.TopicConfig{})), time.Now()
		kit.Check(topic.Publish(t.Context(), millrace.Message{Time: time.Unix(5, 0)}))
		time.Sleep(time.Hour)

		member := kit.Must(kit.Must(b.DeclareGroup("g", millrace.GroupConfig{Topics: []string{"t"}})).Join())
		records := kit.Must(member.Poll(t.Context(), 1))
		for r, err := range topic.Read(t.Context(), millrace.ReadOptions{}) {
			records = append(records, kit.Must(r, err))
		}
		kit.WantEqual(t, len(records), 2)
		for _, r := range records {
			kit.WantEqual(t, r.Appended().UnixNano(), then.UnixNano())
		}
	})
}
